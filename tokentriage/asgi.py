"""Sends /tt/ to Django and everything else straight to the proxy.

Django's handler hops threads for its middleware and signals, which costs several times what a whole hit does.
"""

import os

from django.conf import settings
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tokentriage.settings")
_django = get_asgi_application()

from cache_app.providers.errors import ProxyError  # noqa: E402
from tokentriage import celery  # noqa: E402, F401 (tasks are queued through this application)
from tokentriage.proxy.application import Proxy  # noqa: E402
from tokentriage.proxy.client import Client, Message, Receive, Send  # noqa: E402

_proxy = Proxy()


async def application(scope: Message, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await _proxy.live(receive, send)
    elif scope["path"].startswith("/tt/") or scope["path"] in ("/", "/tt"):
        await _pages(scope, receive, send)
    else:
        await _proxy.answer(Client(scope, receive, send))


async def _pages(scope: Message, receive: Receive, send: Send) -> None:
    """Django would copy a body of any size to disk before it looked at who sent it."""
    client = Client(scope, receive, send)
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    try:
        unread = [{"type": "http.request", "body": await client.read_body(limit)}]
    except ProxyError as error:
        await client.reply_json(error.status, {"detail": str(error)})
        return

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    # Django's request ignores a body that came in chunks, with no length.
    if b"content-length" not in client.headers:
        scope["headers"] = [*scope["headers"], (b"content-length", b"%d" % len(unread[0]["body"]))]
    await _django(scope, replay, send)  # type: ignore[arg-type]
