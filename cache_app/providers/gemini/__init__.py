"""Gemini's wire format, which Vertex shares."""
