"""A look-up of the rates in force, from the API or the page."""

from django.utils import timezone
from rest_framework import serializers

from tokentriage.serializers.base import Strict


class RateLookup(Strict):
    upstream = serializers.SlugField(max_length=64)
    model = serializers.CharField(max_length=256, help_text="As a request would name it.")
    on = serializers.DateField(default=lambda: timezone.now().date(), help_text="A UTC day. By default, today.")
