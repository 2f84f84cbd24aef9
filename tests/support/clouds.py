"""Replies as Gemini and Bedrock build them, and upstreams of the clouds' formats."""

import base64
import binascii
import itertools
import json
import struct
from urllib.parse import unquote

from tests.support import replies

GEMINI_USAGE = {"promptTokenCount": 1200, "candidatesTokenCount": 350, "totalTokenCount": 1550}
CONVERSE_USAGE = {"inputTokens": 1200, "outputTokens": 350, "totalTokens": 1550}
EVENT_STREAM = {"content-type": "application/vnd.amazon.eventstream"}
COUNTS = {"x-amzn-bedrock-input-token-count": "1200", "x-amzn-bedrock-output-token-count": "350"}
NOVA, CLAUDE_ON_BEDROCK = "us.amazon.nova-pro-v1:0", "us.anthropic.claude-sonnet-4-6"
_numbers = itertools.count(1)


def upstream(product, provider, format, /, **fields):
    """Adds an upstream with a name of its own, and returns the start of its paths."""
    name = f"{format}-{next(_numbers)}"
    base_url = provider.url + "/v1" * (format == "openai")
    usual = {"name": name, "format": format, "base_url": base_url, "api_key": f"{format}-secret"}
    if format in ("openai", "anthropic"):
        usual["provider"] = format
    return f"/u/{product.post('upstreams', **usual | fields)['name']}"


def prompt(text="What is a cache?", **more):
    return {"contents": [{"role": "user", "parts": [{"text": text}]}], **more}


def conversation(text="What is a cache?", **more):
    return {"messages": [{"role": "user", "content": [{"text": text}]}], **more}


def generated(text="An answer.", model="gemini-2.5-flash", usage=GEMINI_USAGE, finish_reason="STOP", **more):
    parts = [{"text": text}] if isinstance(text, str) else text
    candidate = {"content": {"role": "model", "parts": parts}, **more}
    candidate |= {"finishReason": finish_reason} if finish_reason else {}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": "r1"}


def generated_pieces(text="An answer.", model="gemini-2.5-flash"):
    *first, last = replies.words(text)
    return [*(generated(word, model, {"promptTokenCount": 1200}, None) for word in first), generated(last, model)]


def generated_stream(text="An answer.", model="gemini-2.5-flash"):
    return [b"data: " + replies.dumps(piece) + b"\r\n\r\n" for piece in generated_pieces(text, model)]


def frame(kind, payload, message_type="event"):
    named = ":event-type" if message_type == "event" else ":exception-type"
    fields = {named: kind, ":content-type": "application/json", ":message-type": message_type}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in fields.items()
    )
    body = replies.dumps(payload)
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", binascii.crc32(prelude)) + headers + body
    return message + struct.pack(">I", binascii.crc32(message))


def conversed(text="An answer.", usage=CONVERSE_USAGE, stop_reason="end_turn", **more):
    content = [{"text": text}] if isinstance(text, str) else text
    output = {"message": {"role": "assistant", "content": content}}
    return {"output": output, "stopReason": stop_reason, "usage": usage, "metrics": {"latencyMs": 5}, **more}


def converse_stream(text="An answer.", usage=CONVERSE_USAGE, stop_reason="end_turn"):
    return [
        frame("messageStart", {"role": "assistant", "p": "abc"}),
        *(
            frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}})
            for word in replies.words(text)
        ),
        frame("contentBlockStop", {"contentBlockIndex": 0}),
        frame("messageStop", {"stopReason": stop_reason}),
        frame("metadata", {"usage": usage, "metrics": {"latencyMs": 5}}),
    ]


def chunks(events):
    """A model's own events, as InvokeModel streams them."""
    *first, last = events
    last = last | {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 1200, "outputTokenCount": 350}}
    return [frame("chunk", {"bytes": base64.b64encode(replies.dumps(event)).decode()}) for event in (*first, last)]


def invoked_stream(text="An answer."):
    events = [json.loads(event.partition(b"data: ")[2]) for event in replies.message_stream(text, "claude-sonnet-4-6")]
    return chunks([event for event in events if event["type"] != "ping"])


def usual(path, text):
    """The content and headers of the answer at one of Google's or Bedrock's paths. None at any other."""
    model, _, verb = unquote(path).rpartition("/")[2].partition(":")
    answers = {
        "generateContent": lambda: (generated(text, model), {}),
        "streamGenerateContent": lambda: (generated_stream(text, model), {}),
        "batchEmbedContents": lambda: (
            {"embeddings": [{"values": [0.5, 1]}], "usageMetadata": {"promptTokenCount": 8}},
            {},
        ),
        "countTokens": lambda: ({"totalTokens": 42}, {}),
        "rawPredict": lambda: (replies.message(text, model), {}),
        "streamRawPredict": lambda: (replies.message_stream(text, model), {}),
        "converse": lambda: (conversed(text), {}),
        "converse-stream": lambda: (converse_stream(text), EVENT_STREAM),
        "invoke": lambda: (replies.message(text, "claude-sonnet-4-6"), COUNTS),
        "invoke-with-response-stream": lambda: (invoked_stream(text), EVENT_STREAM),
    }
    return answer() if (answer := answers.get(verb or model)) else None
