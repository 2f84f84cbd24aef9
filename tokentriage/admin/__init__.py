"""The admin's pages."""

from tokentriage.admin import configuration, ledger, people

__all__ = ["configuration", "ledger", "people"]
