"""Why requests miss, and what each remedy could save."""
