import gzip
import json
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from email.utils import format_datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence_app.simulation.timestamps import read_time
from tests.support import replies, traces
from tests.support.product import CHAT, EMBEDDINGS, MESSAGES, question
from tests.support.traces import START, line


def by_cause(result):
    return {one["cause"]: one for one in result["opportunities"]}


@pytest.mark.parametrize("seed", [1, 2])
def test_planted_causes_are_found_and_ranked(simulate, seed):
    log = traces.planted(seed)
    result = simulate(log)
    assert list(by_cause(result)) == ["volatile_text", "ttl", "tool_order", "scope", "personal_text"]
    for cause, option in (("ttl", "ttl_seconds"), ("scope", "scope")):
        one = by_cause(result)[cause]
        after = simulate(log, f"--{cause}", one["settings"][option])
        assert after["shadow_savings"]["usd"] - result["shadow_savings"]["usd"] == one["could_save"]["usd"]
        assert "could save" in one["could_save"]["basis"]


def test_a_sample_of_a_large_log_projects_nearly_the_same(simulate, monkeypatch):
    log = traces.planted(3, scale=8)
    whole = by_cause(simulate(log))["volatile_text"]["could_save"]
    monkeypatch.setattr("evidence_app.simulation.trace._SAMPLE_BYTES", 2500 * len(log) // 2)
    sampled = by_cause(simulate(log))["volatile_text"]["could_save"]
    assert "sampled" in sampled["basis"]
    assert sampled["usd"] == pytest.approx(whole["usd"], rel=Decimal("0.2"))


def test_nothing_to_gain_is_said(simulate):
    rng = random.Random(4)
    result = simulate([line(START + n, question(traces.prose(rng, 9))) for n in range(300)])
    assert result["opportunities"] == []
    assert result["summary"].startswith("Nothing to gain")


def test_an_answer_that_quotes_the_name_is_no_opportunity(simulate):
    log = [
        line(
            START + n,
            traces.instructed(f"You are speaking with {name}.", f"topic {topic}"),
            answer=f"Hello {name.split()[0]}!",
        )
        for topic in "uvwxyz"
        for n, name in enumerate(traces.NAMES)
    ]
    assert simulate(log)["opportunities"] == []


def test_a_value_that_decides_the_answer_is_no_opportunity(simulate):
    rng = random.Random(2)
    reviews = [f"Classify this review: {traces.prose(rng, 3)}" for _ in range(60)]
    log = [line(START, traces.instructed(one, "Go."), answer=rng.choice(("Positive", "Negative"))) for one in reviews]
    assert simulate(log)["opportunities"] == []


@pytest.mark.parametrize(
    ("system", "gap", "field", "advice"),
    [
        ("User: {name}.x@example.com\nBe brief.", 1, None, "out of the key"),
        ("{name} is the customer. Be brief.", 1, None, "out of the key"),
        ("It is {time}.", 5000, None, "keep entries for 6 hours"),
        ("It is {time}.", 1, "key", "keys share entries"),
        ("It is {time}.", 1, "user", "share answers across end users"),
    ],
)
def test_other_shapes_and_causes_that_come_in_pairs(simulate, system, gap, field, advice):
    log = []
    for number, name in enumerate(("ada", "grace", "linus", "tim")):
        prompt = system.format(name=name, time=traces.iso(at := START + number * gap))
        requests = [traces.instructed(prompt, topic, **({"user": name} if field == "user" else {})) for topic in "uvw"]
        log += [line(at, request, name if field == "key" else "app") for request in requests]
    [one] = simulate(log)["opportunities"]
    assert advice in one["remedy"]
    assert one["could_save"]["requests"] >= 6


@pytest.mark.parametrize(("stamped", "cause"), [(False, "unmarked_prefix"), (True, "volatile_prefix")])
def test_prefixes(simulate, stamped, cause):
    result = simulate([line(at, request, path=MESSAGES) for at, request in traces.support_bot(5, 200, stamped=stamped)])
    assert list(by_cause(result)) == [cause]
    assert result["spend"]["usd"] / 2 < by_cause(result)[cause]["could_save"]["usd"] < result["spend"]["usd"]


def test_expiry_errors_and_unpriced_models(simulate):
    asked, odd = question(), question(model="no-such-model")
    failed = line(START + 1, asked) | {"response": {"error": {"message": "busy"}}}
    log = [
        line(START, asked),
        failed,
        line(START + 3599, asked),
        line(START + 3600, asked),
        line(START, odd),
        line(START + 1, odd),
    ]
    log.append(line(START, question(store=True)))
    result = simulate(log[::-1])
    assert result["counts"] == {"hit": 0, "would_hit": 2, "miss": 4, "bypass": 1}
    assert (result["shadow_savings"]["unpriced_would_hits"], result["spend"]["unpriced_rows"]) == (1, 2)


_SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n").rstrip()).encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("way", _SAVED_AS)
def test_a_log_saved_another_way_reads_the_same(simulate, tmp_path, way):
    log = traces.planted(6)[:300]
    clean = simulate(log)
    (other := tmp_path / "other").write_bytes(_SAVED_AS[way]((tmp_path / "log.jsonl").read_text()))
    result = simulate(other)
    assert (result["counts"], result["shadow_savings"], result["bad_lines"]) == (
        clean["counts"],
        clean["shadow_savings"],
        [],
    )


@given(st.integers(1_100_000_000, 3_900_000_000), st.integers(-12, 14))
def test_every_clear_spelling_of_a_time_is_the_same_time(seconds, hours):
    local, utc = datetime.fromtimestamp(seconds, timezone(timedelta(hours=hours))), datetime.fromtimestamp(seconds, UTC)
    spellings = [
        seconds,
        seconds * 1000,
        str(seconds),
        seconds * 10**9,
        local.isoformat(),
        local.isoformat(" "),
        format_datetime(local),
    ]
    spellings += [
        f"{utc:%Y/%m/%d %H:%M:%S} UTC",
        f"{local:%Y%m%dT%H%M%S%z}",
        f"{utc:%Y-%m-%d %H:%M:%S},000",
        f"{utc:%Y-%m-%dt%H:%M:%Sz}",
    ]
    spellings.append(f"{utc:%Y-%m-%d %I:%M:%S %p}")
    assert {read_time(spelling).seconds for spelling in spellings} == {seconds}


def test_bad_lines_are_named_and_the_rest_go_on(simulate, tmp_path):
    good = line(START, question())
    bad = [
        good | {"timestamp": value}
        for value in ("01/02/2027 10:00", "2027-01-02", 20270102, None, "2027-01-02 10:00 EST")
    ]
    bad += [good | {"path": "/v1/videos"}, good | {"request": [1]}, {"hello": 1}, [1]]
    text = (
        "\n".join(map(json.dumps, [good, *bad])).encode()
        + b'\n{"cut\n{"key": "\xff"}\n'
        + b"[" * 100_000
        + b"\n"
        + json.dumps(good).encode()
    )
    (log := tmp_path / "log").write_bytes(text)
    result = simulate(log)
    assert [one["line"] for one in result["bad_lines"]] == list(range(2, 14))
    assert "ambiguous" in result["bad_lines"][0]["problem"]
    assert result["counts"]["would_hit"] == 1

    log.write_bytes(gzip.compress(traces.write(log, traces.planted(1)).read_bytes())[:-3000])
    assert "cannot be read on" in simulate(log)["bad_lines"][-1]["problem"]


def test_streams_as_text_or_as_chunks(simulate):
    asked, events = question(stream=True), replies.chat_stream()
    chunks = [json.loads(event[6:]) for event in events[:-1]]
    for response in (b"".join(events).decode(), chunks, {"status_code": 200, "body": chunks}):
        result = simulate([line(START + n, asked) | {"response": response} for n in range(2)])
        assert result["shadow_savings"]["usd"] == Decimal("0.00039")


def test_litellm_payloads(simulate):
    payload = traces.litellm_payload(startTime=START + 0.5, endTime=START + 2.5)
    others = [
        {"model_parameters": {"temperature": 1}},
        {"metadata": {"user_api_key_hash": "b"}},
        {"status": "failure", "response": None},
    ]
    hidden = payload | {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}
    others.append({"cache_hit": True})
    result = simulate([payload, payload, *(payload | other for other in others), hidden])
    assert result["counts"] == {"hit": 0, "would_hit": 1, "miss": 4, "bypass": 0}
    assert result["shadow_savings"]["usd"] == Decimal("0.00039")
    assert [one["line"] for one in result["bad_lines"]] == [7]


def test_batch_files(simulate, tmp_path):
    inputs = [
        {"custom_id": f"r{n}", "method": "POST", "url": CHAT, "body": question(f"Question {n % 2}")} for n in range(5)
    ]
    outputs = [
        {"custom_id": f"r{n}", "response": {"status_code": 200, "body": replies.chat()}, "error": None}
        for n in (4, 2, 0, 1, 3)
    ]
    alone = simulate(inputs)
    assert (alone["counts"]["would_hit"], alone["shadow_savings"]["unpriced_would_hits"]) == (3, 3)
    assert simulate(inputs, traces.write(tmp_path / "out.jsonl", outputs))["shadow_savings"]["usd"] == 3 * Decimal(
        "0.000195"
    )


def test_the_command_prints_a_report_and_needs_no_server(new_product, tmp_path):
    similar = [
        line(START + n, question(text))
        for n, text in enumerate(("How do I reset my password?", "How can I reset my password?"))
    ]
    log = traces.write(
        tmp_path / "log.jsonl", [*similar, *traces.planted(1)[:200], {"path": "<script>alert(1)</script>"}]
    )
    done = new_product.run("simulate", log, "--html", tmp_path / "report.html")
    assert "Skipped line 203" in done.stderr
    assert all(words in done.stdout for words in ("Exact hits by TTL", " Semantic  ", "Opportunities", "Unpriced"))
    report = (tmp_path / "report.html").read_text()
    assert report.count('class="plotly-graph-div"') == 2
    assert "<script src" not in report
    assert not new_product.data.exists()
    assert (
        json.loads(new_product.run("simulate", traces.write(log, similar), "--json").stdout)["shadow_savings"][
            "semantic"
        ]["would_hits"]
        == 1
    )


@pytest.mark.parametrize("is_shared", [False, True])
def test_it_agrees_with_the_proxy_in_shadow(simulate, tenant, provider, is_shared):
    rng, senders, log = random.Random(7), {"a": tenant, "b": tenant.colleague()}, []
    tenant.rule(exact="shadow", semantic="off", share_across_users=is_shared)
    cost = {"prompt_tokens": 9, "completion_tokens": 2, "cost": 0.125}
    for number in range(220):
        text, key = f"Question {rng.randrange(8)}", rng.choice("ab")
        one = rng.choice(
            [
                line(
                    START + number,
                    question(text, user=str(number), temperature=0),
                    key,
                    tokens=(rng.randrange(9000), rng.randrange(900)),
                ),
                line(START + number, question(text, "claude-sonnet-4-5", max_tokens=99), key, MESSAGES),
                line(START + number, question(text, user=rng.choice("xy")), key),
                line(START + number, question(text, temperature=0.7), key),
                line(START + number, question(text, "unlisted"), key),
                line(START + number, question(text, store=True), key),
                line(START + number, question(text, "resold"), key)
                | {"response": replies.chat("Yes.", "resold", cost)},
                line(START + number, question(text, top_p=1), key) | {"response": replies.chat() | {"usage": None}},
                line(START + number, question(text), key) | {"response": replies.chat(finish_reason="length")},
                line(START + number, question(text), key) | {"response": {"error": {"message": "busy"}}, "status": 429},
                {"timestamp": START + number, "path": EMBEDDINGS, "key": key, "response": replies.embeddings(text)}
                | {"request": {"model": "text-embedding-3-small", "input": text}},
            ]
        )
        provider.will(one["response"], status=one.get("status", 200))
        senders[key].send(one["request"], one["path"])
        log.append(one)
    stats, result = tenant.stats(220), simulate(log, *["--share-across-users"] * is_shared)
    assert stats["counts"]["would_hit"] > 30
    assert (result["counts"], result["shadow_savings"]) == (stats["counts"], stats["shadow_savings"])
    assert result["spend"]["usd"] == stats["spend"]["usd"]
    for part in ("estimated_part", "reported_part"):
        assert result["spend"][part]["usd"] == stats["spend"][part]["usd"] > 0


_ASKED = ("How do I reset my password?", "How can I reset my password?")


def semantic_hits(simulate, log, *options):
    return simulate(log, "--semantic", *options)["shadow_savings"]["semantic"]["would_hits"]


def test_similar_questions_cross_keys_only_under_project_scope(simulate):
    log = [line(START + n, question(text), f"key-{n}") for n, text in enumerate(_ASKED)]
    assert [semantic_hits(simulate, log, "--scope", scope) for scope in ("key", "project")] == [0, 1]


def test_a_reply_that_would_not_be_stored_or_has_expired_answers_no_similar_question(simulate):
    first, second = (line(START + 5 * n, question(text)) for n, text in enumerate(_ASKED))
    cut_off = first | {"response": replies.chat("Open the", finish_reason="length")}
    assert semantic_hits(simulate, [cut_off, second]) == 0
    others = [line(START - 9 + n, question(f"Where is parcel {n}?")) for n in range(14)]
    assert [semantic_hits(simulate, [first, *others, second], "--ttl", ttl) for ttl in (5, 6)] == [0, 1]


def test_hits_that_have_no_price_are_not_worth_zero(simulate):
    result = simulate([line(START + 5000 * n, question(model="no-such-model")) for n in range(6)])
    for curve in (result["ttl_sweep"], by_cause(result)["ttl"]["evidence"]["ttl_curve"]):
        assert (curve[0]["could_save"]["usd"], curve[-1]["could_save"]["usd"]) == (0, None)


def test_a_longer_ttl_may_trade_cheap_hits_for_a_dear_one(simulate):
    month, cut_off = START + 30 * 86400, {"response": replies.chat(finish_reason="length")}
    log = [line(START, question(), tokens=(90_000, 1)), line(month - 100, question(), tokens=(1, 1))]
    log += [line(month + at, question()) | cut_off for at in (100, 200, 300)]
    assert simulate(log)["counts"]["would_hit"] == 3


@pytest.mark.parametrize(
    "system",
    [
        "Request ID: {number}kQ7. Be brief.",
        "This call is req_{number}AbCdEfGh. Be brief.",
        "This call is 01ARZ3NDEKTSV4RRFFQ69G5F{number}. Be brief.",
        "The time is now {at:%a, %d %b %Y %H:%M:%S} GMT.",
        "The time is now {at:%A, %B %d, %Y at %I:%M %p}.",
        "The time is now {at:%a %b %d %H:%M:%S %Y}.",
        "The time is now {at:%d/%m/%Y %H:%M}.",
        "The time is now {at:%Y%m%dT%H%M%S}Z.",
        "The time is now {at:%I:%M %p}.",
        "The time is now 18000000{number}123456.",
    ],
)
def test_ids_and_times_in_other_spellings_are_volatile_not_personal(simulate, system):
    times = [datetime(2027, 1, 31, 23, 45, tzinfo=UTC) + timedelta(minutes=10 * n) for n in range(4)]
    prompts = {at.timestamp(): system.format(number=10 + n, at=at) for n, at in enumerate(times)}
    log = [line(at, traces.instructed(prompt, topic)) for at, prompt in prompts.items() for topic in "uvw"]
    [one] = simulate(log)["opportunities"]
    assert (one["cause"], one["could_save"]["requests"]) == ("volatile_text", 9)
