"""The semantic tier: a stored answer for a question that means the same."""
