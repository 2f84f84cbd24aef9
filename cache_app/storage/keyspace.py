"""The names of this installation's keys in Redis, and the connection for code that may block."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import redis
from django.conf import settings
from redis.backoff import NoBackoff
from redis.retry import Retry


class Keyspace:
    """Prefixed by installation, so that a new database never meets an old one's entries under reused ids."""

    def __init__(self, installation: str) -> None:
        self.installation = installation
        self.prefix = f"tt:{installation}:".encode()
        self.entry = self.prefix + b"entry:"
        self.pointer = self.prefix + b"pointer:"
        self.flight = self.prefix + b"flight:"
        self.holders = self.prefix + b"holders:"
        self.job_holds = self.prefix + b"job-holds:"
        self.jobs_due = self.prefix + b"jobs-due"
        self.purge_mark = self.prefix + b"purge-mark"
        self.workers = self.prefix + b"workers"
        self.gaps = self.prefix + b"gaps"
        self.celery_seen = self.prefix + b"celery-seen"

    def pages(self) -> Iterator[list[bytes]]:
        """The names of all of its keys, a few at a time."""
        cursor = None
        while cursor != 0:
            found: Any = blocking_redis().scan(cursor or 0, match=self.prefix + b"*", count=1000)
            cursor, names = found
            if names:
                yield names


def blocking_redis() -> redis.Redis:
    return _client(settings.REDIS_URL)


@cache
def _client(url: str) -> redis.Redis:
    # One retry replaces a connection that a restart has closed.
    return redis.Redis.from_url(url, socket_timeout=1.5, socket_connect_timeout=1.5, retry=Retry(NoBackoff(), 1))
