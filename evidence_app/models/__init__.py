from evidence_app.models.accounts import Repricing, Statement
from evidence_app.models.ledger import BandEdge, CostState, Rollup, Row, StoredTariff

__all__ = ["BandEdge", "CostState", "Repricing", "Rollup", "Row", "Statement", "StoredTariff"]
