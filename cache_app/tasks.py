from celery import shared_task

from cache_app.bulk import Lock, alone
from cache_app.exact.record import delete_expired
from cache_app.pacing import paced
from cache_app.semantic import graphs


@shared_task
def delete_expired_entries() -> None:
    delete_expired()


@shared_task
@paced
def tend_vector_indexes() -> None:
    with alone(Lock.INDEXING) as is_ours:
        if is_ours:
            graphs.tend()
