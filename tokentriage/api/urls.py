from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.renderers import OpenApiJsonRenderer, OpenApiJsonRenderer2
from drf_spectacular.views import SpectacularAPIView
from rest_framework.routers import SimpleRouter

from tokentriage.api import (
    audit,
    entries,
    exports,
    ledger,
    opportunities,
    prices,
    projects,
    review,
    rules,
    statements,
    upstreams,
)
from tokentriage.api.exception_handler import no_such_path

router = SimpleRouter(trailing_slash=False)
router.register("requests", ledger.Requests)
router.register("projects", projects.Projects)
router.register("keys", projects.Keys)
router.register("upstreams", upstreams.Upstreams)
router.register("cache/rules", rules.Rules)
router.register("cache/entries", entries.Entries)
router.register("prices/snapshots", prices.Snapshots)
router.register("prices/repricings", prices.Repricings)
router.register("audit", audit.AuditLog)
router.register("labels", review.Labels)
router.register("statements", statements.Statements)

urlpatterns = [
    *router.urls,
    path("cache/stats", ledger.Stats.as_view()),
    path("cache/breakdown", ledger.Breakdown.as_view()),
    path("cache/erase", entries.EraseView.as_view()),
    path("upstreams/health", ledger.UpstreamsHealth.as_view()),
    path("budgets", ledger.Budgets.as_view()),
    path("cache/recalibrate", review.Recalibrate.as_view()),
    path("cache/windows/<int:pk>", review.WindowView.as_view()),
    path("review/next", review.NextPair.as_view()),
    path("review/hold", review.Hold.as_view()),
    path("requests/<uuid:pk>/flag", review.FlagView.as_view()),
    path("requests/<uuid:pk>/diagnosis", opportunities.Diagnosis.as_view()),
    path("opportunities", opportunities.Opportunities.as_view()),
    path("opportunities/<slug:opportunity_id>/try", opportunities.Adopt.as_view(as_trial=True)),
    path("opportunities/<slug:opportunity_id>/apply", opportunities.Adopt.as_view()),
    path("prices/rates", prices.RatesInForce.as_view()),
    path("prices/unpriced", prices.UnpricedModels.as_view()),
    path("prices/backfill", prices.Backfill.as_view()),
    path("exports/requests.csv", exports.RequestsCsv.as_view()),
    path("exports/requests.jsonl", exports.RequestsJsonLines.as_view()),
    path("exports/focus.csv", exports.Focus.as_view()),
    path("cache/evidence", ledger.Evidence.as_view()),
    path("cache/purge", entries.PurgeView.as_view()),
    path("schema", SpectacularAPIView.as_view(renderer_classes=[OpenApiJsonRenderer2, OpenApiJsonRenderer])),
    re_path("", csrf_exempt(no_such_path)),
]
