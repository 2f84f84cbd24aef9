"""A job is metered once, however its polling is cut off or repeated, and is given up only when it cannot be."""

import time
from decimal import Decimal

import msgspec
import pytest
from django.utils import timezone

from cache_app.models import Upstream
from evidence_app.jobs import polling
from evidence_app.jobs.pending import PendingJob, save_jobs
from evidence_app.models import Job, Row
from tests.support import replies
from tests.support.account import Account
from tests.support.ledger import new_key, outcome, record
from tests.support.people import API, api_as
from tests.support.product import CHAT, exact, question

pytestmark = pytest.mark.django_db
USD_A_LINE = Decimal("0.000195")


@pytest.fixture
def account(provider):
    provider.account = Account()
    return provider.account


@pytest.fixture
def begin(provider, account):
    """Records a batch of so many requests as a worker would, and returns it with its record."""
    upstream = Upstream.objects.create(name="mock", provider="openai", base_url=f"{provider.url}/v1")

    def batch(requests, age_seconds=0):
        file = account.add("files")["id"]
        account.contents[file] = b"\n".join(
            replies.dumps({"custom_id": str(number), "body": question()}) for number in range(requests)
        )
        made = account.add("batches", input_file_id=file, endpoint=CHAT, status="in_progress")
        [row] = record(outcome(new_key(), "bypass", at=time.time() - age_seconds, usage=None, usage_source="missing"))
        save_jobs(
            [
                packed := msgspec.msgpack.encode(
                    PendingJob("openai_batch", made["id"], upstream.pk, "/v1/batches", "", {}, row)
                )
            ]
        )
        return made, packed

    return batch


def poll():
    Job.objects.update(poll_at=timezone.now())
    polling.poll_due()


def spend():
    found = exact(api_as().get(f"{API}/cache/stats?from=2020-01"))["spend"]
    return found["usd"] or 0, found["rows_without_usage"]


def test_a_poll_that_is_cut_off_and_a_record_that_is_loaded_again_count_nothing_twice(account, begin, monkeypatch):
    batch, packed = begin(5)
    poll()
    assert (spend(), polling.are_pending()) == ((0, 1), True)
    account.finish(batch["id"])
    with monkeypatch.context() as patch:
        patch.setattr(polling, "_close", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            poll()
    account.contents[batch["output_file_id"]] = b"\n".join(
        reversed(account.contents[batch["output_file_id"]].splitlines())
    )
    poll()
    assert (spend(), polling.are_pending()) == ((5 * USD_A_LINE, 0), False)
    Job.objects.all().delete()
    save_jobs([packed])
    poll()
    assert (spend(), Row.objects.count()) == ((5 * USD_A_LINE, 0), 6)


def test_a_line_that_cannot_be_read_is_missing_and_the_rest_are_metered(account, begin):
    batch, _ = begin(2)
    account.finish(batch["id"])
    account.contents[batch["output_file_id"]] += b'\n\n{"custom_id": "cut'
    poll()
    assert spend() == (2 * USD_A_LINE, 1)


def test_a_job_that_has_gone_stays_missing_and_holds_up_no_other(account, begin):
    (young, _), (old, _), (done, _) = begin(1), begin(1, age_seconds=3600), begin(1)
    del account.objects[young["id"]], account.objects[old["id"]]
    account.finish(done["id"])
    poll()
    assert (spend(), Job.objects.exclude(packed=None).count()) == ((USD_A_LINE, 2), 1)
    Upstream.objects.filter(name="mock").delete()
    poll()
    assert (spend(), polling.are_pending()) == ((USD_A_LINE, 2), False)
