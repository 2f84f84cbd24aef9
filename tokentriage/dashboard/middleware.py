"""Headers that every page and API response carries."""

from collections.abc import Callable

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.utils import timezone

_UNKNOWN_HOST = (
    "TokenTriage does not answer on this host name. Set TOKENTRIAGE_PUBLIC_URL or TOKENTRIAGE_ALLOWED_HOSTS."
)
# Plotly adds an empty style element and fills it through the object model.
_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def page_guards(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def guard(request: HttpRequest) -> HttpResponse:
        try:
            request.get_host()
        except DisallowedHost:
            return HttpResponseBadRequest(_UNKNOWN_HOST, content_type="text/plain")
        response = get_response(request)
        timezone.deactivate()  # A page's chosen zone must not outlive it on this thread.
        response.headers.setdefault("Content-Security-Policy", _POLICY)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return guard
