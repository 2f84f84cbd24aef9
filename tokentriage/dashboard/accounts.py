"""Signing in: by password, by the one-time link that creates the first administrator, or by a demo's link."""

from typing import Any

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.core import signing
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from cache_app.bulk import Lock, hold
from tokentriage import audit
from tokentriage.dashboard.throttle import ThrottledLoginForm

_SET_UP, _DEMO = "first administrator", "demo login"
_VALID_SECONDS = 24 * 3600


class Login(LoginView):
    template_name = "dashboard/login.html"
    form_class = ThrottledLoginForm


def set_up_path() -> str | None:
    """None once anyone has an account."""
    return None if User.objects.exists() else f"/tt/setup/{_signed('admin', _SET_UP)}"


@transaction.atomic
def set_up(request: HttpRequest, token: str) -> HttpResponse:
    hold(Lock.SET_UP)
    if User.objects.exists() or not _unsigned(token, _SET_UP):
        return render(request, "dashboard/set_up.html", {"has_users": User.objects.exists()}, status=404)
    form: Any = UserCreationForm(request.POST or None)
    if form.is_valid():
        form.instance.is_staff = form.instance.is_superuser = True
        login(request, user := form.save())
        audit.record(user.username, "created", user)
        return redirect("overview")
    return render(request, "dashboard/set_up.html", {"form": form})


def demo_login_path(username: str) -> str:
    return f"/tt/demo/{_signed(username, _DEMO)}"


def demo_login(request: HttpRequest, token: str) -> HttpResponse:
    if not settings.IS_DEMO:
        raise Http404
    login(request, get_object_or_404(User, username=_unsigned(token, _DEMO)))
    return redirect("overview")


def _signed(text: str, purpose: str) -> str:
    return signing.dumps(text, salt=purpose).replace(":", ".")  # Some terminals end a link at a colon.


def _unsigned(token: str, purpose: str) -> str:
    try:
        return str(signing.loads(token.replace(".", ":"), salt=purpose, max_age=_VALID_SECONDS))
    except signing.BadSignature:
        return ""
