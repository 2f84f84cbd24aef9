from django.apps import AppConfig
from django.contrib.admin.apps import SimpleAdminConfig


class ProductConfig(AppConfig):
    name = "tokentriage"
    verbose_name = "Access"


class AdminSiteConfig(SimpleAdminConfig):
    """Does not load the admin's pages at start-up: only a process that serves them needs them."""

    default_site = "tokentriage.admin_site.Site"
