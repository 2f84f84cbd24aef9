from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path, re_path

from tokentriage.dashboard import (
    entries,
    evidence,
    hits,
    login,
    opportunities,
    overview,
    prices,
    requests,
    rules,
    statements,
    upstreams,
)
from tokentriage.dashboard.throttle import ThrottledLoginForm

_TIER = "(?P<tier>exact|sampled|semantic|normalized)"
_QUEUE = r"^review/(?P<rule_id>\d{1,18})/(?P<slug>[-\w]+)/(?P<kind>semantic|normalized)"
_login = LoginView.as_view(template_name="dashboard/login.html", form_class=ThrottledLoginForm)

urlpatterns = [
    path("", overview.home, name="overview"),
    path("series", overview.series, name="series"),
    path("ranking/<slug:by>", overview.ranking, name="ranking"),
    path("requests", requests.log, name="requests"),
    path("requests/<uuid:pk>", requests.detail, name="request"),
    path("requests/<uuid:pk>/flag", hits.flag, name="flag"),
    path("requests/<uuid:pk>/unflag", hits.take_back_flag, name="take_back_flag"),
    path("review/hit", requests.find, name="find_hit"),
    path("opportunities", opportunities.index, name="opportunities"),
    re_path(r"^opportunities/(?P<opportunity_id>\w+)/(?P<how>try|apply)$", opportunities.adopt, name="adopt"),
    path("evidence", evidence.evidence, name="evidence"),
    path("review", evidence.queues, name="review"),
    re_path(f"{_QUEUE}$", evidence.review, name="queue"),
    re_path(f"{_QUEUE}/progress$", evidence.progress, name="progress"),
    path("statements", statements.index, name="statements"),
    path("statements/<int:pk>", statements.detail, name="statement"),
    path("statements/<int:pk>/restate", statements.restate, name="restate"),
    path("prices", prices.index, name="prices"),
    path("prices/upload", prices.upload, name="upload_prices"),
    path("prices/contract", prices.add_contract, name="add_contract"),
    path("prices/backfill", prices.backfill, name="backfill"),
    path("prices/<int:pk>", prices.detail, name="snapshot"),
    path("prices/<int:pk>/activate", prices.activate, name="activate"),
    path("upstreams", upstreams.index, name="upstreams"),
    path("rules", rules.index, name="rules"),
    re_path(rf"^rules/(?P<pk>\d{{1,18}})/serve/{_TIER}$", rules.turn_on, name="turn_on"),
    path("entries", entries.index, name="entries"),
    path("entries/<uuid:pk>", entries.detail, name="entry"),
    path("login", _login, name="login"),
    path("logout", LogoutView.as_view(), name="logout"),
    path("setup/<str:token>", login.set_up),
    path("demo/<str:token>", login.demo_login),
]
