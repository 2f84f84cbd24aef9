"""What do these tokens cost?"""
