"""Setting up the clouds' upstreams and their fallbacks."""

import pytest

from tests.support.people import API, api_as

pytestmark = pytest.mark.django_db


def add(api, name="new", format="bedrock", **fields):
    return api.post(
        f"{API}/upstreams", {"name": name, "format": format, "base_url": "https://upstream.invalid", **fields}
    )


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"api_key": "AKID:secret"}, "region", "needs the region"),
        ({"api_key": "AKID:", "region": "us-east-1"}, "api_key", "ACCESS_KEY_ID:SECRET_ACCESS_KEY"),
        ({"region": "US East"}, "region", "us-east-1"),
        ({"api_key": "a-key", "use_machine_identity": True}, "use_machine_identity", "no API key"),
        ({"format": "azure", "use_machine_identity": True}, "use_machine_identity", "Bedrock or Vertex"),
        ({"format": "vertex", "use_machine_identity": True}, "base_url", "googleapis.com"),
        ({"format": "vertex", "api_key": '{"client_email": "a"}'}, "api_key", "private_key"),
        ({"format": "gemini", "api_key": '{"client_email": "a"}'}, "api_key", "no spaces"),
        ({"format": "azure", "base_url": "https://r.invalid/openai/v1/"}, "base_url", "Leave /openai/v1 off"),
        ({"format": "gemini", "base_url": "https://g.invalid/v1beta"}, "base_url", "Leave /v1beta off"),
        ({"models": {"a\n": "b"}}, "models", "Map up to"),
        ({"fallbacks": ["nobody"]}, "fallbacks", "no upstream 'nobody'"),
        ({"fallbacks": ["openai"]}, "fallbacks", "nothing is translated"),
        ({"fallbacks": ["new"]}, "fallbacks", "other upstreams"),
    ],
)
def test_what_could_not_work_is_refused_with_its_cause(fields, field, cause):
    refused = add(api_as(), **fields)
    assert refused.status_code == 400
    assert cause in str(refused.json()[field])


def test_an_upstream_that_is_named_elsewhere_cannot_go_from_under_it():
    api = api_as()
    spare = f"{API}/upstreams/{add(api, 'spare').json()['id']}"
    first = f"{API}/upstreams/{add(api, fallbacks=['spare']).json()['id']}"
    assert [api.patch(spare, change).status_code for change in ({"name": "other"}, {"format": "gemini"})] == [400, 400]
    assert "fallback of 'new'" in api.delete(spare).json()["detail"]

    api.patch(first, {"fallbacks": []})
    key = {"project": "default", "name": "a key"}
    assert api.post(f"{API}/keys", key | {"allowed_upstreams": ["spar"]}).status_code == 400
    key_id = api.post(f"{API}/keys", key | {"allowed_upstreams": ["spare"]}).json()["id"]
    assert f"key {key_id}" in api.delete(spare).json()["detail"]
    api.delete(f"{API}/keys/{key_id}")
    assert api.delete(spare).status_code == 204
