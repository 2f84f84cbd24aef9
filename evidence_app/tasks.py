import logging

import httpx
from celery import shared_task
from django.conf import settings

from cache_app.keyspace import Keyspace, blocking_redis
from evidence_app import repricing, unpriced
from pricing_app.importers import PriceFileError
from pricing_app.refresh import import_if_new

logger = logging.getLogger(__name__)


@shared_task
def reprice() -> None:
    repricing.finish_all()


@shared_task
def backfill(model: str | None) -> None:
    logger.info("%d rows that had no price now have one", unpriced.backfill(model))


@shared_task
def refresh_prices() -> None:
    # Beat forgets its schedule when it restarts, so it asks often and Redis remembers the last time.
    turn = Keyspace.load().prefix + b"price-refresh"
    if not settings.PRICE_URL or not blocking_redis().set(turn, b"", nx=True, ex=settings.PRICE_REFRESH_SECONDS):
        return
    try:
        snapshot = import_if_new(settings.PRICE_URL)
    except (httpx.HTTPError, PriceFileError) as error:
        logger.warning("Prices were not refreshed from TOKENTRIAGE_PRICE_URL: %s", error)
        return
    if snapshot:
        repricing.request(snapshot, "scheduled refresh")
        repricing.finish_all()
