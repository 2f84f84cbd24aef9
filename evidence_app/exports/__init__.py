"""Rows and spend as files, streamed in constant memory."""
