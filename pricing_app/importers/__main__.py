"""Rewrites the bundled snapshot: `python -m pricing_app.importers PRICE_LIST > pricing_app/data/bundled.json`."""

import sys
from pathlib import Path

from pricing_app.cards import write_cards
from pricing_app.importers.litellm import read_litellm

sys.stdout.buffer.write(write_cards(read_litellm(Path(sys.argv[1]).read_bytes())))
