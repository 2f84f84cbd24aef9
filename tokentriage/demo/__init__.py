"""A demo that needs no provider key: generated traffic, through the real pipeline, to a built-in provider."""
