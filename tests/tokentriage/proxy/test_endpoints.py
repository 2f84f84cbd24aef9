"""Moderation, reranking, legacy completions, images, audio and compaction; and bodies that are compressed or uploaded."""

import csv
import gzip
import json
from decimal import Decimal

import httpx
import pytest

from tests.support import replies
from tests.support.account import form_of
from tests.support.clouds import upstream
from tests.support.product import CHAT, question, status
from tests.support.provider import Script
from tokentriage.proxy.http.compression import zstd

TEXT = {"content-type": "text/plain"}
AUDIO = {"content-type": "audio/mpeg"}
DRAWN = {
    "input_tokens": 150,
    "input_tokens_details": {"text_tokens": 50, "image_tokens": 100},
    "output_tokens": 1000,
    "total_tokens": 1150,
}
HEARD = {
    "type": "tokens",
    "input_tokens": 110,
    "input_token_details": {"text_tokens": 10, "audio_tokens": 100},
    "output_tokens": 20,
    "total_tokens": 130,
}
COMPLETED = {
    "model": "gpt-3.5-turbo-instruct",
    "choices": [{"index": 0, "text": " there", "finish_reason": "stop"}],
    "usage": replies.USAGE,
}
# For each: its path, the provider whose prices apply, the request, the reply and its headers, and what the row says.
ENDPOINTS = {
    "moderation": (
        "/v1/moderations",
        "openai",
        {"input": "Hi"},
        {"model": "omni-moderation-latest", "results": [{"flagged": False}]},
        {},
        "provider",
        "0",
    ),
    "rerank by search": (
        "/v2/rerank",
        "cohere",
        {"model": "rerank-v3.5", "query": "q", "documents": ["a"]},
        {"results": [{"index": 0}], "meta": {"billed_units": {"search_units": 2}}},
        {},
        "provider",
        "0.004",
    ),
    "rerank by token": (
        "/v1/rerank",
        "voyage",
        {"model": "rerank-2", "query": "q", "documents": ["a"]},
        {"data": [{"index": 0}], "usage": {"total_tokens": 1000}},
        {},
        "provider",
        "0.00005",
    ),
    "completion": (
        "/v1/completions",
        "openai",
        {"model": "gpt-3.5-turbo-instruct", "prompt": "Hi"},
        COMPLETED,
        {},
        "provider",
        "0.0025",
    ),
    "streamed completion": (
        "/v1/completions",
        "openai",
        {"model": "gpt-3.5-turbo-instruct", "prompt": "Hi", "stream": True},
        [replies.data(COMPLETED), replies.DONE],
        {},
        "provider",
        "0.0025",
    ),
    "compaction": (
        "/v1/responses/compact",
        "openai",
        {"model": "gpt-4o-mini", "input": "Hi"},
        {
            "id": "cmp_1",
            "output": [{"type": "compaction", "encrypted_content": "x"}],
            "usage": replies.response()["usage"],
        },
        {},
        "provider",
        "0.00039",
    ),
    "image with a seed": (
        "/v1/images/generations",
        "openai",
        {"model": "gpt-image-1", "prompt": "A cat", "seed": 7},
        {"data": [{"b64_json": "AAAA"}], "usage": DRAWN},
        {},
        "provider",
        "0.04125",
    ),
    "streamed image": (
        "/v1/images/generations",
        "openai",
        {"model": "gpt-image-1", "prompt": "A cat", "seed": 7, "stream": True},
        [
            replies.event("image_generation.partial_image", b64_json="A"),
            replies.event("image_generation.completed", b64_json="AAAA", usage=DRAWN),
        ],
        {},
        "provider",
        "0.04125",
    ),
    "image by the piece": (
        "/v1/images/generations",
        "recraft",
        {"model": "recraftv3", "prompt": "A cat", "seed": 7, "n": 2},
        {"data": [{"b64_json": "AAAA"}] * 2},
        {},
        "provider",
        "0.08",
    ),
    "speech by character": (
        "/v1/audio/speech",
        "openai",
        {"model": "tts-1", "input": "é" * 1000, "voice": "ash"},
        [b"\xff\xfb", b"\n\n\0"],
        AUDIO,
        "provider",
        "0.015",
    ),
    "speech by token": (
        "/v1/audio/speech",
        "openai",
        {"model": "gpt-4o-mini-tts", "input": "Hi", "stream_format": "sse"},
        [
            replies.data({"type": "speech.audio.delta", "audio": "AA"}),
            replies.data({"type": "speech.audio.done", "usage": {"input_tokens": 10, "output_tokens": 100}}),
        ],
        {},
        "provider",
        "0.001206",
    ),
    "speech with no usage": (
        "/v1/audio/speech",
        "openai",
        {"model": "gpt-4o-mini-tts", "input": "a" * 10},
        [b"\xff\xfb"],
        AUDIO,
        "estimated",
        "0.0001686",
    ),
}


@pytest.mark.parametrize("case", ENDPOINTS)
def test_it_is_metered_and_replayed(product, tenant, provider, case):
    path, prices, body, reply, headers, source, usd = ENDPOINTS[case]
    start = upstream(product, provider, "openai", provider=prices)
    provider.will(reply, headers=headers)
    first, second = (tenant.send(body, start + path) for _ in range(2))
    assert first.content == (b"".join(reply) if isinstance(reply, list) else replies.dumps(reply))
    assert (status(second), second.content, second.headers["content-type"]) == (
        "hit",
        first.content,
        first.headers["content-type"],
    )
    assert [call.path for call in provider.calls] == [path]
    assert (product.row(first)["usage"]["source"], product.row(first)["cost"]["usd"]) == (source, Decimal(usd))
    stats = tenant.stats(requests=2)
    assert (stats["spend"]["usd"], stats["savings"]["usd"] or 0) == (
        Decimal(usd),
        Decimal(usd) if source == "provider" else 0,
    )


def test_an_image_is_drawn_afresh_and_a_link_is_never_stored(product, tenant, provider):
    body = {"model": "gpt-image-1", "prompt": "A cat"}
    for image in [{"b64_json": "AAAA"}] * 2 + [{"url": "https://provider.invalid/1.png"}] * 2:
        provider.will({"data": [image], "usage": DRAWN})
    drawn = [tenant.send(body | more, "/v1/images/generations") for more in [{}] * 2 + [{"seed": 1}] * 2]
    assert list(map(status, drawn)) == ["miss", "would_hit", "miss", "miss"]
    row = product.row(drawn[3])
    assert (row["not_stored"], row["usage"]["total_tokens"]) == ("expiring_link", 1150)
    assert {charge["item"]: charge["count"] for charge in row["charges"]} == {
        "input": 50,
        "image_input": 100,
        "image_output": 1000,
    }


def test_focus_counts_a_call_without_tokens_in_its_own_unit(product, tenant, provider):
    for voice in ("ash", "coral"):
        provider.will([b"\xff\xfb"], headers=AUDIO)
        tenant.send({"model": "tts-1", "input": "Hello", "voice": voice}, "/v1/audio/speech")
    tenant.stats(requests=2)
    [line] = csv.DictReader(product.api("GET", "exports/focus.csv", project=tenant.project).text.splitlines())
    assert (line["ConsumedQuantity"], line["ConsumedUnit"], line["PricingUnit"]) == ("10", "Characters", "Characters")


def test_speech_that_breaks_off_is_not_taken_for_whole(tenant, provider):
    provider.will([b"\xff\xfb"], headers=AUDIO, reset=True)
    provider.will([b"\xff\xfb\0"], headers=AUDIO)
    body = {"model": "tts-1", "input": "Hi", "voice": "ash"}
    with pytest.raises(httpx.RemoteProtocolError):
        tenant.send(body, "/v1/audio/speech")
    assert tenant.send(body, "/v1/audio/speech").content == b"\xff\xfb\0"
    assert tenant.stats(requests=2)["spend"]["estimated_part"]["rows"] == 1


def upload(tenant, content, path="/v1/audio/transcriptions", filename="call.mp3", **fields):
    return tenant.product.http.post(
        path, data=fields, files={"file": (filename, content)}, headers={"x-api-key": tenant.key}
    )


@pytest.mark.parametrize(
    ("model", "reply", "headers", "source", "usd"),
    [
        ("whisper-1", {"text": "Hello.", "usage": {"type": "duration", "seconds": 61}}, {}, "provider", "0.0061"),
        ("whisper-1", {"text": "Hello.", "duration": 8.47}, {}, "provider", "0.0009"),
        ("whisper-1", b"1\n00:00:00,000 --> 00:01:09,500\nHello.\n", TEXT, "estimated", "0.007"),
        ("gpt-4o-transcribe", {"text": "Hello.", "usage": HEARD}, {}, "provider", "0.000825"),
        (
            "gpt-4o-transcribe",
            [
                replies.data({"type": "transcript.text.delta", "delta": "Hello."}),
                replies.data({"type": "transcript.text.done", "text": "Hello.", "usage": HEARD}),
            ],
            {},
            "provider",
            "0.000825",
        ),
    ],
)
def test_a_transcript_is_keyed_by_its_recording(product, tenant, provider, model, reply, headers, source, usd):
    recording = bytes(range(256)) * 3000 + b"\r\n--"
    for _ in range(3):
        provider.will(reply, headers=headers)
    sent = [upload(tenant, recording, model=model), upload(tenant, recording, filename="copy.MP3", model=model)]
    sent += [upload(tenant, recording + b"x", model=model), upload(tenant, recording, model=model, language="de")]
    assert list(map(status, sent)) == ["miss", "hit", "miss", "miss"]
    assert form_of(provider.calls[0]) == {"model": model.encode(), "file": recording}
    assert (product.row(sent[0])["usage"]["source"], product.row(sent[0])["cost"]["usd"]) == (source, Decimal(usd))


def test_an_upload_is_checked_as_any_request_is(tenant, provider):
    assert upload(tenant.colleague(allowed_models=["gpt-4o*"]), b"a", model="whisper-1").status_code == 403
    assert upload(tenant, b"a", model=["whisper-1", "gpt-4o-transcribe"]).json()["error"]["code"] == "invalid_model"
    for content_type, body in [
        ("multipart/form-data", b""),
        ("multipart/form-data; boundary=b", b"junk"),
        ("multipart/form-data; boundary=b", b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\ncut'),
    ]:
        assert (
            tenant.send(body, "/v1/files", {"content-type": content_type}).json()["error"]["code"] == "invalid_upload"
        )
    assert not provider.calls


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_body_is_read_under_the_same_limit(tenant, provider, encoding, compress):
    body, headers = json.dumps(question("Words. " * 400_000)).encode(), {"content-encoding": encoding}
    assert [status(tenant.send(compress(body), CHAT, headers)), status(tenant.send(body))] == ["miss", "hit"]
    assert (provider.calls[0].body, provider.calls[0].headers.get("content-encoding")) == (body, None)
    assert tenant.send(compress(b" " * 2**20) * 65, CHAT, headers).status_code == 413
    assert f"not valid {encoding}" in tenant.send(compress(body)[:-9], CHAT, headers).json()["error"]["message"]


def test_a_key_sees_only_the_models_that_it_may_use(tenant, provider):
    listed = {"object": "list", "data": [{"id": "gpt-4o-mini"}, {"id": "ft:gpt-4o:another-team"}]}
    limited = tenant.colleague(allowed_models=["gpt-4o-mini"])
    for reply in (listed, listed, listed["data"][0]):
        provider.will(reply)
    assert tenant.send(b"", "/v1/models", method="GET").content == replies.dumps(listed)
    assert limited.send(b"", "/v1/models", method="GET").json() == {"object": "list", "data": [{"id": "gpt-4o-mini"}]}
    assert [limited.send(b"", f"/v1/models/{one['id']}", method="GET").status_code for one in listed["data"]] == [
        200,
        403,
    ]


def test_a_path_that_is_not_proxied_leaves_a_row_that_says_who_asked(product, tenant):
    refused = [tenant.send(b"", f"/v1/fine_tuning/jobs/ftjob-{number}/events", method="GET") for number in range(2)]
    assert (product.row(refused[1])["http_status"], product.row(refused[0])["cost"]["usd"]) == (404, 0)
    [asked] = product.get("upstreams/health", project=tenant.project)["not_proxied"]
    assert (asked["endpoint"], asked["key"], asked["requests"]) == (
        "GET /v1/fine_tuning/jobs/…/events",
        tenant.key_id,
        2,
    )


def test_a_provider_is_read_in_any_letter_case_and_asked_for_when_it_is_unknown(product, tenant, provider):
    named, blank = (
        product.row(tenant.send(path=upstream(product, provider, "openai", provider=name) + CHAT))
        for name in (" OpenAI", "")
    )
    assert named["cost"]["usd"] == Decimal("0.00039")
    assert "upstream's provider" in blank["cost"]["basis"]


def test_mistral_is_not_sent_stream_options(product, tenant, provider):
    tenant.send(body := question(stream=True), upstream(product, provider, "openai", provider="mistral") + CHAT)
    assert provider.calls[0].json == body


def test_speech_is_never_served_for_other_words(tenant, provider):
    tenant.rule(normalized="serve", mask_patterns=[r"\d{4}-\d\d-\d\d"])
    provider.answer = lambda call: Script([call.body], headers=AUDIO)
    for day in ("2027-01-05", "2027-03-09"):
        assert day in tenant.send({"model": "tts-1", "input": f"Your visit is on {day}."}, "/v1/audio/speech").text


@pytest.mark.parametrize(
    ("format", "path", "reply"),
    [
        ("openai", "/v1/images/generations", {"data": [{"b64_json": "AAAA"}]}),
        ("bedrock", "/model/a-painter/invoke", {"images": ["AAAA"]}),
    ],
)
def test_a_call_with_no_tokens_and_no_price_still_uses_a_budget(product, tenant, provider, format, path, reply):
    spender, path = tenant.colleague(budget={"usd": 0.08}), upstream(product, provider, format) + path
    provider.answer = lambda call: Script(reply)
    sent = [spender.send({"model": "a-painter", "prompt": f"Cat {number}"}, path) for number in range(3)]
    assert [response.status_code for response in sent] == [200, 200, 429]
    assert product.row(sent[1])["cost"]["usd"] is None
    [budget] = [
        one for one in product.get("budgets")["results"] if (one["owner"], one["id"]) == ("key", spender.key_id)
    ]
    assert budget["used"]["usd"] == Decimal("0.1")
