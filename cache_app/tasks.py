from celery import shared_task

from cache_app.exact.record import delete_expired


@shared_task
def delete_expired_entries() -> None:
    delete_expired()
