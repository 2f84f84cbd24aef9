"""The admin's pages."""

from tokentriage.admin import configuration, ledger, people, prices

__all__ = ["configuration", "ledger", "people", "prices"]
