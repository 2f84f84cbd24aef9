"""May this request be answered from the cache?"""
