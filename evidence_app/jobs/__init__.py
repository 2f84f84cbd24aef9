"""Batches and background responses, which a provider bills after their request has ended."""
