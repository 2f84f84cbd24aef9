from evidence_app.models.calibration import EmbedderEdition, Flag, Label, Licence, Pair, Window, WithheldHit
from evidence_app.models.ledger import BandEdge, CostState, Gap, Job, KeptName, Rollup, Row, StoredTariff
from evidence_app.models.lifecycle import Erasure, Restore
from evidence_app.models.samples import Analysis, Sample
from evidence_app.models.statements import Repricing, Statement
from evidence_app.models.tallies import PublishedTally, RecordedTally
