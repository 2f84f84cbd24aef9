"""The one-time link that creates the first administrator."""

from typing import Any

from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User
from django.core import signing
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from cache_app.bulk import Lock, hold

_SALT = "first administrator"
_VALID_SECONDS = 24 * 3600


def set_up_path() -> str | None:
    """None once anyone has an account."""
    return None if User.objects.exists() else f"/tt/setup/{signing.dumps('', salt=_SALT).replace(':', '.')}"


@transaction.atomic
def set_up(request: HttpRequest, token: str) -> HttpResponse:
    hold(Lock.SET_UP)
    if User.objects.exists() or not _is_valid(token):
        return render(request, "dashboard/set_up.html", {"has_users": User.objects.exists()}, status=404)
    form: Any = UserCreationForm(request.POST or None)
    if form.is_valid():
        form.instance.is_staff = form.instance.is_superuser = True
        login(request, form.save())
        return redirect("overview")
    return render(request, "dashboard/set_up.html", {"form": form})


def _is_valid(token: str) -> bool:
    try:
        signing.loads(token.replace(".", ":"), salt=_SALT, max_age=_VALID_SECONDS)
    except signing.BadSignature:
        return False
    return True
