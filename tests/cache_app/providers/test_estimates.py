"""A call that breaks off has an estimate, and a reader says how far the call got."""

import base64
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_app.providers import DIALECTS
from pricing_app.core.usage import Tariff, Tokens
from tests.benchmarks import estimates
from tests.support import replies
from tests.support.product import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, question
from tests.support.reading import reader

SENTENCE = "The cat sat on the mat and then it went to sleep."  # 13 tokens.
STORY = " ".join([SENTENCE] * 100)
BASE64 = base64.b64encode(random.Random(0).randbytes(300_000)).decode()
STREAMS = {CHAT: replies.chat_stream, RESPONSES: replies.response_stream, MESSAGES: replies.message_stream}


def test_on_recordings_that_set_no_constant_the_median_error_is_under_15_percent():
    found = estimates.errors("held-out")
    for measure in ("request: input", "random cut: total", "cut just before the usage: output"):
        assert found[measure].keys() >= {"chat", "responses", "messages"}
        for group, signed in found[measure].items():
            assert estimates.median_error(signed) < 0.15, (measure, group)
    assert estimates.median_error(found["random cut: output"]["all"]) < 0.15


@pytest.mark.parametrize(
    ("path", "request_"),
    [
        (CHAT, question(STORY)),
        (CHAT, question("Hi", tools=[{"type": "function", "function": {"name": "f", "description": STORY}}])),
        (RESPONSES, {"instructions": STORY, "input": "Hi"}),
        (MESSAGES, question([{"type": "tool_result", "content": [{"type": "text", "text": STORY}]}])),
        (MESSAGES, question([{"type": "document", "source": {"type": "text", "data": STORY}}])),
        (EMBEDDINGS, {"input": [SENTENCE] * 100}),
        (EMBEDDINGS, {"input": [list(range(650))] * 2}),
    ],
)
def test_all_that_the_model_reads_is_counted(path, request_):
    assert DIALECTS[path].estimate_input(request_) == pytest.approx(1300, rel=0.1)


@pytest.mark.parametrize(
    ("path", "part", "tokens"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BASE64}"}}, 1100),
        (CHAT, {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BASE64}", "detail": "low"}}, 85),
        (CHAT, {"type": "input_audio", "input_audio": {"data": BASE64, "format": "wav"}}, 100),
        (CHAT, {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{BASE64}"}}, 3000),
        (CHAT, {"type": "not_invented_yet", "url": f"data:image/png;base64,{BASE64}"}, 1100),
        (RESPONSES, {"type": "input_image", "image_url": f"data:image/png;base64,{BASE64}"}, 1100),
        (MESSAGES, {"type": "tool_result", "content": [{"type": "image", "source": {"data": BASE64}}]}, 1100),
        (MESSAGES, {"type": "document", "source": {"type": "base64", "data": BASE64}}, 3000),
    ],
    ids=range(8),
)
def test_base64_is_not_text(path, part, tokens):
    estimate = DIALECTS[path].estimate_input
    assert estimate(question([part])) - estimate(question([])) == tokens


@pytest.mark.parametrize(
    ("path", "progress"),
    [(CHAT, "-oofff"), (RESPONSES, "---ooff"), (MESSAGES, "---oofff")],
)
def test_a_reader_says_when_output_has_begun_and_when_it_is_over(path, progress):
    events = STREAMS[path]()
    readers = [reader(path, events[: end + 1]) for end in range(len(events))]
    assert "".join("f" if one.is_finishing else "o" if one.has_output else "-" for one in readers) == progress


def test_an_estimate_always_fits_in_a_row():
    assert reader(CHAT, request=question([{"type": "image"}] * 10**5)).estimate().tokens.prompt == 10_000_007


def test_a_chat_is_not_finishing_until_each_choice_is():
    first, second = (replies.chunk({"content": "A"}, "stop", index) for index in range(2))
    assert not reader(CHAT, [first], question(n="2")).is_finishing
    assert reader(CHAT, [first, second], question(n="2")).is_finishing


def test_a_further_block_means_that_generation_goes_on():
    block = replies.event("content_block_start", index=1, content_block={"type": "tool_use", "input": {}})
    assert not reader(MESSAGES, [*replies.message_stream()[:-2], block]).is_finishing


def test_a_background_response_is_queued_until_it_fails():
    def after(status):
        return reader(RESPONSES, replies.response(status=status, output=[], usage=None), {"background": True})

    assert (after("queued").reply().job, after("failed").reply().job) == ("resp_1", "")


def test_the_counts_that_were_reported_are_kept():
    usage = {"input_tokens": 100_000, "cache_read_input_tokens": 7, "output_tokens": 1, "service_tier": "priority"}
    start = replies.event("message_start", message=replies.message(usage=usage, content=[], stop_reason=None))
    left = reader(MESSAGES, [start])
    assert left.reply().usage is None
    assert left.estimate().tokens == Tokens(100_000, 7, output=1)
    assert left.estimate().tariff == Tariff("u", "p", "claude-sonnet-4-5", "asked", "priority")


def test_a_count_so_far_is_not_final_usage():
    so_far = {"prompt_tokens": 900, "completion_tokens": 40, "cost": 0.5}
    left = reader(CHAT, [replies.chunk({"content": "A"}, usage=so_far)])
    assert left.reply().usage is None
    assert (left.estimate().tokens, left.estimate().reported_usd) == (Tokens(900, output=40), None)


@pytest.mark.parametrize("path", STREAMS)
def test_output_is_estimated_from_what_was_relayed(path):
    left = reader(path, STREAMS[path](STORY, model="m")[:603])
    assert left.reply().usage is None
    assert left.estimate().tokens.output == pytest.approx(650, rel=0.1)


def test_reasoning_is_output():
    left = reader(CHAT, [replies.chunk({"reasoning_content": STORY})])
    assert (left.has_output, left.estimate().tokens.reasoning) == (True, pytest.approx(1300, rel=0.1))


def test_the_searches_that_were_seen_are_charged():
    found = replies.event("content_block_start", content_block={"type": "web_search_tool_result", "content": []})
    assert reader(MESSAGES, [replies.message_stream()[0], found]).estimate().tariff.fees == (("web_search", 1),)
    created = replies.event("response.created", response={"tool_usage": {"web_search": {"num_requests": 0}}})
    searched = replies.event("response.output_item.done", item={"type": "web_search_call"})
    assert reader(RESPONSES, [created, searched]).estimate().tariff.fees == (("web_search", 1),)


@pytest.mark.parametrize("path", [*STREAMS, EMBEDDINGS])
def test_a_reader_that_read_nothing_estimates_the_input(path):
    unread = reader(path, request={"input": STORY})
    assert (unread.has_output, unread.is_finishing, unread.estimate().tokens.completion) == (False, False, 0)
    assert unread.estimate().tokens.input == pytest.approx(1300, rel=0.1)


@pytest.mark.parametrize(
    ("path", "build"), [(CHAT, replies.chat), (RESPONSES, replies.response), (MESSAGES, replies.message)]
)
def test_a_truncated_body_is_estimated_from_the_text_that_came(path, build):
    body = replies.dumps(build(STORY))
    cut = reader(path, body[: body.index(b"The cat") + len(STORY) // 2])
    assert (cut.has_output, cut.reply().usage) == (True, None)
    assert cut.estimate().tokens.output == pytest.approx(650, rel=0.1)


@given(st.sampled_from(list(STREAMS)), st.data())
def test_a_stream_cut_at_any_byte_has_its_usage_or_an_estimate(path, data):
    whole = b"".join(STREAMS[path](SENTENCE))
    cut = reader(path, whole[: data.draw(st.integers(0, len(whole)))].split(b"\n\n"))
    usage = cut.reply().usage
    assert usage.tokens == Tokens(1200, output=350) if usage else cut.estimate().tokens.prompt > 0
