from django.apps import AppConfig


class PricingConfig(AppConfig):
    name = "pricing_app"
    verbose_name = "Prices"
