from evidence_app.models.ledger import BandEdge, CostState, Rollup, Row, StoredTariff

__all__ = ["BandEdge", "CostState", "Rollup", "Row", "StoredTariff"]
