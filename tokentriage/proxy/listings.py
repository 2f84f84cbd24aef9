"""Cuts a list of the shared account's files, batches or models down to those that the caller may see."""

from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
from msgspec.structs import replace

from cache_app.providers.dialect import Api
from cache_app.providers.errors import ProxyError
from cache_app.providers.request_body import Json, is_name, objects
from cache_app.providers.stored_objects import Listing, ModelListing, ids_of
from cache_app.upstream.client import BROKE_OFF
from tokentriage.proxy.forward import Attempt, CallResult
from tokentriage.proxy.request import ParsedRequest
from tokentriage.proxy.stored_objects import note_ids

MAX_PAGES = 200
_PAGE_SIZE = 100
"""The largest that every list allows."""
_decode = msgspec.json.Decoder(Json).decode


async def own_page(request: ParsedRequest, dialect: Listing, first: CallResult) -> CallResult:
    """Reads on until the caller's page is full. The SDKs stop at an empty one, even if it says that there is more."""
    if first.http_status != 200 or (isinstance(dialect, ModelListing) and not request.caller.allowed_models):
        return first
    query = parse_qsl(request.query.decode("latin-1"), keep_blank_values=True)
    is_backwards = "before_id" in dict(query)
    page, kept = _page_of(first), list[Json]()
    wanted = max(len(page.get(dialect.items_field) or ()), 1)
    for number in range(MAX_PAGES):
        items = list(objects(page.get(dialect.items_field)))
        own = await _visible(request, dialect, items)
        if number == 0 and len(own) == len(items) and "nextPageToken" not in page:
            return first
        kept = own + kept if is_backwards else kept + own
        cursor = _next_cursor(request, page, items, is_backwards)
        # A token cannot point into the middle of a page, so such a page is given whole. Gemini's list is given whole,
        # since its SDK fails on a last page that is empty.
        if not cursor or ("pageToken" not in cursor and len(kept) >= (1 if "page" in cursor else wanted)):
            break
        assert first.target
        following = [(name, value) for name, value in query if name not in cursor] + list(cursor.items())
        call = await Attempt(replace(request, query=urlencode(following).encode()), first.target).run()
        if call.failure:
            raise call.failure
        if call.http_status != 200:
            return call
        page = _page_of(call)
    if not kept and cursor:
        message = f"None of the next {MAX_PAGES} pages of the account's list is this project's. Ask for each by its id."
        raise ProxyError(400, "list_too_long", message)
    shown = kept if "has_more" not in page or "next_page" in page else kept[-wanted:] if is_backwards else kept[:wanted]
    ends = {"first_id": shown[0].get("id") if shown else None, "last_id": shown[-1].get("id") if shown else None}
    changed = ends | {"has_more": bool(cursor) or len(shown) < len(kept)}
    page |= {field: value for field, value in changed.items() if field in page} | {dialect.items_field: shown}
    return replace(first, body=msgspec.json.encode(page))


def _page_of(call: CallResult) -> Json:
    try:
        return _decode(call.body)
    except (ValueError, RecursionError) as error:
        raise ProxyError(502, BROKE_OFF, "The upstream's list cannot be read.", retry=True) from error


def _next_cursor(request: ParsedRequest, page: Json, items: list[Json], is_backwards: bool) -> dict[str, Any]:
    """The parameters that ask for the next page. Empty if there is none."""
    if page.get("nextPageToken"):
        return {"pageToken": page["nextPageToken"]}
    if "next_page" in page:
        return {"page": page["next_page"]} if page["next_page"] else {}
    if not (page.get("has_more") and items):
        return {}
    if is_backwards:
        return {"before_id": items[0].get("id"), "limit": _PAGE_SIZE}
    name = "after_id" if request.route.provider.api is Api.ANTHROPIC else "after"
    return {name: items[-1].get("id"), "limit": max(len(items), _PAGE_SIZE)}


async def _visible(request: ParsedRequest, dialect: Listing, items: list[Json]) -> list[Json]:
    caller = request.caller
    if isinstance(dialect, ModelListing):
        return [item for item in items if caller.may_use(dialect.id_of(item))]
    found = await request.worker.provider_ids.holdings(caller.project_id, filter(is_name, map(dialect.id_of, items)))
    visible = []
    for item in items:
        holding = found.get(dialect.id_of(item))
        if holding.project_id == caller.project_id if holding else request.own_account.credential:
            visible.append(item)
            if holding and (results := tuple(filter(is_name, ids_of(item)[1:]))):
                await note_ids(request, results, holding)
    return visible
