"""The REST API, under /tt/api/v1/."""
