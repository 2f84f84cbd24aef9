"""The process that embeds and searches, so that no web worker ever does."""
