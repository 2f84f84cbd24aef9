"""The exact tier. Redis answers, and Postgres is the record."""
