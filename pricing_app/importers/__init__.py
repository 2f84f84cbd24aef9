"""Readers that turn a price file into rate cards."""


class PriceFileError(ValueError):
    """The file cannot be imported. The message names the place and the cause."""
