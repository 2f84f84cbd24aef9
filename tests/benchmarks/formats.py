"""Each format's hits, misses and streamed misses as a share of chat's, on one worker in the same run."""

import argparse
import itertools
import json
from collections import defaultdict

from rich.console import Console
from rich.table import Table

from tests.benchmarks import rig
from tests.benchmarks.load import chat_body, http_post
from tests.benchmarks.proxy import PATHS, our_contender, take_turn
from tests.support.clouds import CLAUDE_ON_BEDROCK, conversation, prompt, upstream
from tests.support.product import CHAT

_MARK = "QUESTION"
_SYSTEM = json.loads(chat_body(0))["messages"][0]["content"]
_CHAT = json.loads(chat_body(0)) | {
    "messages": [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": _MARK}]
}
_CLAUDE = {"anthropic_version": "v", "max_tokens": 1000, "system": _SYSTEM, "messages": _CHAT["messages"][1:]}
_GEMINI = prompt(_MARK, systemInstruction={"parts": [{"text": _SYSTEM}]})
_CONVERSE = conversation(_MARK, system=[{"text": _SYSTEM}])
_VERTEX, _BEDROCK = "/v1/projects/p/locations/global/publishers", f"/model/{CLAUDE_ON_BEDROCK}"
_SIGNED = {"api_key": "AKIDEXAMPLE:dummy", "region": "us-east-1"}
# For each: its format, the upstream's fields, its request, its path, and what ends the path plain and streamed.
FORMATS = {
    "Chat": ("openai", {}, _CHAT, CHAT, "", ""),
    "Azure": ("azure", {}, _CHAT, "/openai/deployments/gpt-4o-mini/chat/completions?api-version=2024-10-21", "", ""),
    "Gemini": (
        "gemini",
        {},
        _GEMINI,
        "/v1/models/gemini-2.5-flash:",
        "generateContent",
        "streamGenerateContent?alt=sse",
    ),
    "Gemini on Vertex": (
        "vertex",
        {},
        _GEMINI,
        f"{_VERTEX}/google/models/gemini-2.5-flash:",
        "generateContent",
        "streamGenerateContent?alt=sse",
    ),
    "Claude on Vertex": (
        "vertex",
        {},
        _CLAUDE,
        f"{_VERTEX}/anthropic/models/claude-sonnet-4-6:",
        "rawPredict",
        "streamRawPredict",
    ),
    "Converse": ("bedrock", {}, _CONVERSE, _BEDROCK, "/converse", "/converse-stream"),
    "Invoke": ("bedrock", {}, _CLAUDE, _BEDROCK, "/invoke", "/invoke-with-response-stream"),
    "Converse, with AWS keys": ("bedrock", _SIGNED, _CONVERSE, _BEDROCK, "/converse", "/converse-stream"),
}


def requests(key, path, body, numbers):
    text = json.dumps(body, separators=(",", ":")).encode()
    return (
        http_post(path, key, text.replace(_MARK.encode(), b"Where is my order, reference %d?" % number))
        for number in numbers
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="for each format and path, in turns of one")
    parser.add_argument(
        "--distinct", type=int, default=2000, help="cached requests that each format's hits are spread over"
    )
    options, core, unseen = parser.parse_args(), rig.split_cores(), itertools.count(10**6)
    loads, results = {}, defaultdict(list)
    with rig.mock_upstream() as mock, our_contender(mock, core, semantic="off") as (product, contender):
        for name, (format, fields, body, path, plain, streamed) in FORMATS.items():
            path = upstream(product, mock, format, **fields) + path
            take_turn(
                contender,
                mock,
                cached := list(requests(contender.key, path + plain, body, range(options.distinct))),
                forwarded=True,
            )
            as_stream = body if format in ("gemini", "bedrock") or body is _GEMINI else body | {"stream": True}
            loads[name] = (
                itertools.cycle(cached),
                requests(contender.key, path + plain, body, unseen),
                requests(contender.key, path + streamed, as_stream, unseen),
            )
        for position, _, name in itertools.product(range(len(PATHS)), range(options.seconds), FORMATS):
            results[name, position].append(
                take_turn(contender, mock, loads[name][position], forwarded=position > 0, seconds=1)[0]
            )
    rates = {
        place: sum(one.count for one in turns) / sum(one.seconds for one in turns) for place, turns in results.items()
    }
    table = Table("A second, and against chat", *PATHS)
    for name in FORMATS:
        table.add_row(
            name, *(f"{rates[name, at]:,.0f}  {rates[name, at] / rates['Chat', at]:.2f}" for at in range(len(PATHS)))
        )
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
