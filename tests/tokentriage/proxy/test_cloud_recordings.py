"""Recorded traffic of the clouds and the further endpoints, through a running server. Expectations are worked out here."""

import base64
import json
import re
from collections import Counter
from urllib.parse import unquote

from tests.support.clouds import upstream
from tests.support.environment import eventually, public_data
from tests.support.product import status
from tests.support.provider import Script

FORMATS = {"cohere": "openai"}
# Signs, in a request, of live data or of content or state that is held elsewhere.
OUTSIDE = re.compile(
    rb'"(cachedContent|modelArmorConfig|file_?[uU]ri|s3Location|systemTool|guardrailConfig|previous_response_id)"|url": ?"http'
    rb'|"(google_?[sS]earch|urlContext|url_context|fileSearch|code_?[eE]xecution|google_?[mM]aps)"|"type": ?"(web_search|code_interpreter)'
)
CONTENT = re.compile(rb'"(text|content|completion|generation|outputText|arguments|name)": ?"[^"]')
STOPS = re.compile(rb'"(?:finishReason|stopReason|stop_reason|finish_reason|completionReason)": ?"?(\w+)')
WHOLE = {b"stop", b"1", b"end_turn", b"tool_use", b"tool_calls", b"stop_sequence", b"complete", b"finish", b"null"}
AT_LIMIT = {b"max_tokens", b"length", b"2"}
LIMIT = re.compile(rb'"(?:max_?\w*[tT]okens\w*|max_gen_len|maxTokenCount)": ?(\d+)')


def recordings():
    def content(line, side):
        return (
            base64.b64decode(line[f"{side}_base64"])
            if line.get(f"{side}_base64")
            else (line.get(f"{side}_text") or "").encode()
        )

    for line in map(json.loads, public_data("more-exchanges.jsonl").read_bytes().splitlines()):
        line["response_headers"].setdefault("content-type", "application/json")
        yield line | {"request": content(line, "request"), "response": content(line, "response")}
    for line in map(json.loads, public_data("exchanges.jsonl").read_bytes().splitlines()):
        if line["provider"] == "gemini":
            headers = {"content-type": line["response_content_type"]}
            yield line | {
                "request": json.dumps(line["request"]).encode(),
                "response": line["response_body"].encode(),
                "response_headers": headers,
            }


def text_of(line):
    """The reply, with InvokeModel's chunks out of their base64."""
    return b" ".join(map(base64.b64decode, re.findall(rb'\{"bytes":"([^"]*)"', line["response"]))) or line["response"]


def is_free(line):
    is_error = line["status"] != 200 or re.match(rb'\{\s*"error"', line["response"])
    return is_error or re.search(r"[cC]ount-?[tT]okens|/batches|/files", line["path"])


def is_cacheable(line):
    reply, limit = text_of(line), LIMIT.search(line["request"])
    if (
        is_free(line)
        or OUTSIDE.search(line["request"])
        or "x-amzn-bedrock-guardrailidentifier" in line["request_headers"]
    ):
        return False
    without_thoughts = re.sub(rb'"reasoningText": \{"text"', b"", reply)
    if STOPS.search(reply) and not CONTENT.search(without_thoughts):
        return False
    allowed = WHOLE | AT_LIMIT if limit and int(limit[1]) <= 16 else WHOLE
    return {stop.lower() for stop in STOPS.findall(reply)} <= allowed and b"blockReason" not in reply


def expected_total(line):
    """The tokens that the provider reported. Without any, "estimated"."""

    def last(name, text=None):
        return int(([0, *re.findall(rb'"%b": ?(\d+)' % name, text or reply)])[-1])

    reply, headers = text_of(line), line["response_headers"]
    if is_free(line) or line["path"].endswith(("moderations", "/v2/rerank")):
        return 0
    if "x-amzn-bedrock-input-token-count" in headers:
        return sum(int(value) for name, value in headers.items() if name.endswith("token-count"))
    if metrics := reply.partition(b"amazon-bedrock-invocationMetrics")[2]:
        return sum(
            last(name + b"TokenCount", metrics) for name in (b"input", b"output", b"cacheReadInput", b"cacheWriteInput")
        )
    # What a search fetched is covered by its fee.
    unbilled = last(b"toolUsePromptTokenCount") if re.search(rb'"webSearchQueries": ?\[\s*"', reply) else 0
    total = (
        last(b"totalTokenCount")
        or last(b"totalTokens")
        or last(b"total_tokens")
        or last(b"token_count")
        or last(b"promptTokenCount")
    )
    return total - unbilled if total or b"blockReason" in reply else "estimated"


def play(product, provider, lines):
    """Sends each twice, and checks what is relayed. Returns each with its first reply's row, and the second's status."""
    tenant, starts, played = product.tenant(allow_provider_state=True), {}, []
    tenant.rule(sampled="serve")
    for line in lines:
        name = line["provider"]
        start = starts.get(name) or starts.setdefault(
            name, upstream(product, provider, FORMATS.get(name, name), provider=name.replace("vertex", "vertex_ai"))
        )
        recorded, headers = line["response"], line["request_headers"] | {"x-tt-namespace": line["id"]}
        is_stream = "stream" in line["response_headers"]["content-type"]
        provider.calls = []
        provider.answer = lambda call, line=line, is_stream=is_stream: Script(
            [line["response"][at : at + 997] for at in range(0, len(line["response"]), 997)]
            if is_stream
            else line["response"],
            line["status"],
            line["response_headers"],
        )
        address = f"{start}{line['path']}?{line['query']}"
        first, second = (tenant.send(line["request"], address, headers, line["method"]) for _ in range(2))
        expected = recorded.replace(b"https://api.anthropic.com", (product.url + start).encode())
        for response in (first, second):
            assert (response.status_code, response.content) == (line["status"], expected), line["id"]
            assert response.headers["content-type"] == line["response_headers"]["content-type"]
        call = provider.calls[0]
        assert (call.method, call.path, unquote(call.query), call.body) == (
            line["method"],
            unquote(line["path"]),
            unquote(line["query"]),
            line["request"],
        ), line["id"]
        assert (status(second) == "hit") == (len(provider.calls) == 1)
        played.append((line, first.headers["x-tt-request-id"], status(second)))

    def all_rows():
        rows, page = {}, {"next": f"requests?project={tenant.project}&limit=1000"}
        while page["next"]:
            page = product.get(page["next"].rpartition("/v1/")[2])
            rows |= {row["id"]: row for row in page["results"]}
        return len(rows) >= 2 * len(lines) and rows

    rows = eventually(all_rows)
    return [(line, rows[request_id], again) for line, request_id, again in played]


def test_every_recording_is_relayed_replayed_and_metered(product, provider):
    played = play(product, provider, list(recordings()))
    assert [
        (line["id"], again, row["not_stored"], row["reason"])
        for line, row, again in played
        if (again == "hit") != is_cacheable(line)
    ] == []
    totals = [
        (line["id"], expected_total(line), row["usage"])
        for line, row, _ in played
        if not line["path"].endswith("/batches")
    ]
    assert [
        one
        for one in totals
        if one[1] != (one[2]["source"] if one[2]["source"] in ("estimated", "missing") else one[2]["total_tokens"])
    ] == []

    entries = json.loads(public_data("litellm-1.115.1-model_prices.json").read_bytes())
    listed = {
        (re.match("[a-z]*", entry.get("litellm_provider", ""))[0], name.rpartition("/")[2])
        for name, entry in entries.items()
    }
    billed = [
        row
        for line, row, _ in played
        if not is_free(line) and (line["provider"], row["served_model"].rpartition("/")[2]) in listed
    ]
    priced = sum(row["cost"]["usd"] is not None for row in billed)
    print(
        f"{len(played)} recordings, second time: {dict(Counter(again for *_, again in played))}. {priced} of {len(billed)} with a listed model are priced."
    )
    assert priced >= 0.95 * len(billed)
