"""The ledger's Celery tasks. Each is safe to run twice."""

import logging
import time
from datetime import UTC, datetime
from typing import Any

import httpx
from celery import shared_task
from django.conf import settings

from cache_app.models import Installation
from cache_app.storage.duty_cycle import paced
from cache_app.storage.keyspace import blocking_redis
from cache_app.storage.locks import Lock, try_lock
from cache_app.upstream.sync_client import DirectCallError
from evidence_app.calibration import judge, licensing
from evidence_app.jobs import polling
from evidence_app.opportunities import analysis
from evidence_app.repricing import activation, unpriced
from pricing_app.importers import PriceFileError
from pricing_app.snapshots.refresh import import_if_new

logger = logging.getLogger(__name__)


@shared_task
def reprice() -> None:
    activation.finish_all()


@shared_task
def backfill(model: str | None) -> None:
    logger.info("%d rows that had no price now have one", unpriced.backfill(model))


@shared_task
def refresh_prices() -> None:
    # Beat forgets its schedule when it restarts, so it asks often and Redis remembers the last time.
    key = Installation.keyspace().prefix + b"price-refresh"
    if not settings.PRICE_URL or not blocking_redis().set(key, b"", nx=True, ex=settings.PRICE_REFRESH_SECONDS):
        return
    try:
        snapshot = import_if_new(settings.PRICE_URL)
    except (httpx.HTTPError, PriceFileError) as error:
        logger.warning("Prices were not refreshed from TOKENTRIAGE_PRICE_URL: %s", error)
        return
    if snapshot:
        activation.request(snapshot, "scheduled refresh")
        activation.finish_all()


@shared_task
def recalibrate(rule_id: int, project_id: int | None = None, on_request: bool = False) -> None:
    licensing.recalibrate_rule(rule_id, project_id, on_request=on_request)


@shared_task
def review_licences() -> None:
    # If Redis has lost this key, it may have lost a label's task too, and so every label is looked at.
    key, began = Installation.keyspace().prefix + b"licences-reviewed", time.time()
    last: Any = blocking_redis().get(key)
    licensing.review_all(since=datetime.fromtimestamp(float(last or 0), UTC))
    blocking_redis().set(key, began)


@shared_task
def judge_pairs() -> None:
    if not settings.JUDGE:
        return
    with try_lock(Lock.JUDGING) as is_ours:
        try:
            if is_ours:
                judge.suggest_labels(settings.JUDGE)
        except DirectCallError as error:
            logger.warning("The judge made no suggestions: %s", error)


@shared_task
@paced
def find_opportunities() -> None:
    with try_lock(Lock.ANALYSIS) as is_ours:
        if is_ours:
            analysis.analyse_some()


@shared_task
def meter_jobs() -> None:
    if polling.are_pending():
        with try_lock(Lock.JOBS) as is_ours:
            if is_ours:
                polling.poll_due()
