"""Ways in, and wiring."""
