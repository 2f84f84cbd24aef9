"""Closes a period into a document that can be checked with nothing but itself."""
