"""What every page shares: a login, a role, the navigation, and refusals in plain words."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from rest_framework.exceptions import APIException

from tokentriage.actions.errors import as_api_error
from tokentriage.auth.access import ADMINS, EVERYONE, SEE_DOLLARS, SEE_TEXT, access_of, requirement
from tokentriage.models import Role

View = Callable[..., HttpResponse]

_NAVIGATION = (
    ("overview", "Overview", SEE_DOLLARS),
    ("requests", "Requests", SEE_DOLLARS),
    ("upstreams", "Upstreams", SEE_DOLLARS),
    ("opportunities", "Opportunities", SEE_DOLLARS),
    ("evidence", "Evidence", EVERYONE),
    ("review", "Review", SEE_TEXT),
    ("statements", "Statements", SEE_DOLLARS),
    ("prices", "Prices", SEE_DOLLARS),
    ("rules", "Rules", ADMINS),
    ("entries", "Entries", ADMINS),
)


def navigation(request: HttpRequest) -> dict[str, Any]:
    access = access_of(request) if hasattr(request, "user") else None
    return {
        "access": access,
        "navigation": [(name, title) for name, title, roles in _NAVIGATION if access and access.role in roles],
        "section": request.path.removeprefix("/tt/").partition("/")[0] or "overview",
        "is_demo": settings.IS_DEMO,
    }


def page(roles: frozenset[Role], *, unlimited: bool = False) -> Callable[[View], View]:
    """Makes a view require a role, passes it the caller's access, and shows a known failure as a message."""

    def guard(view: View) -> View:
        @login_required
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
            access = access_of(request)
            if not access or not access.allows(roles, unlimited=unlimited):
                raise PermissionDenied(requirement(roles, unlimited=unlimited))
            try:
                return view(request, access, **arguments)
            except Exception as error:
                if not isinstance(known := as_api_error(error), APIException):
                    raise
                return _refusal(request, known)

        return guarded

    return guard


def _refusal(request: HttpRequest, error: APIException) -> HttpResponse:
    explanation = " ".join(_sentences(error.detail))
    if request.method == "POST":
        messages.error(request, explanation)
        return back(request)
    context = {"title": "That did not work", "exception": explanation}
    return render(request, "dashboard/refusal.html", context, status=error.status_code)


def _sentences(detail: Any, field: str = "") -> Iterator[str]:
    if isinstance(detail, dict):
        for name, inner in detail.items():
            yield from _sentences(inner, "" if name in ("detail", "non_field_errors") else f"{name}: ")
    elif isinstance(detail, list):
        for inner in detail:
            yield from _sentences(inner, field)
    else:
        yield f"{field}{detail}"


def back(request: HttpRequest, otherwise: str = "overview") -> HttpResponse:
    """Redirects to the page that the form was on."""
    referrer = request.headers.get("referer", "")
    is_ours = url_has_allowed_host_and_scheme(referrer, {request.get_host()})
    return redirect(referrer if is_ours else otherwise)


def form_fields(request: HttpRequest) -> dict[str, Any]:
    return {name: value for name, value in request.POST.items() if value and name != "csrfmiddlewaretoken"}
