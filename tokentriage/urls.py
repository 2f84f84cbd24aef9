from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from tokentriage.api.metrics import Metrics

admin.autodiscover()

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="overview")),
    path("favicon.ico", RedirectView.as_view(url="/tt/static/tokentriage/icon.svg")),
    path("tt/api/v1/", include("tokentriage.api.urls")),
    path("metrics", Metrics.as_view()),
    path("tt/admin/", admin.site.urls),
    path("tt/", include("tokentriage.dashboard.urls")),
]
