"""Callers of the API and the pages, in this process."""

from django.contrib.auth.models import User
from django.test import Client
from rest_framework.test import APIClient

from cache_app.models import Project
from tokentriage.models import ApiToken, Membership

API = "/tt/api/v1"


def api_as(role="admin", slug=None):
    project = slug and Project.objects.get_or_create(slug=slug)[0]
    client = APIClient(headers={"authorization": f"Bearer {ApiToken(role=role, project=project, name='test').issue()}"})
    client.default_format = "json"
    return client


def browser_as(role="admin", slug=None):
    user = User.objects.create(username=f"{role}-{slug}-{User.objects.count()}")
    membership = Membership.objects.create(user=user, role=role, all_projects=slug is None)
    if slug:
        membership.projects.add(Project.objects.get_or_create(slug=slug)[0])
    client = Client()
    client.force_login(user)
    return client
