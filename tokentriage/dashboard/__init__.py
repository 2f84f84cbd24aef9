"""The pages under /tt/."""
