"""The data folder, the embedded Postgres and Redis, and the supervisor of all processes."""


class SetUpError(Exception):
    """The product cannot start. The message says what to do."""
