from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from django.views.generic import RedirectView

from tokentriage.dashboard import accounts

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index"), name="overview"),
    path("login", LoginView.as_view(template_name="dashboard/login.html"), name="login"),
    path("logout", LogoutView.as_view(), name="logout"),
    path("setup/<str:token>", accounts.set_up),
]
