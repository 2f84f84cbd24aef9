"""Measures how often semantic hits are wrong, and licenses their dollars."""
