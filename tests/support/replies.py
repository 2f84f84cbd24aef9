"""Provider replies, built as OpenAI and Anthropic build them."""

import json

USAGE = {"prompt_tokens": 1200, "completion_tokens": 350, "total_tokens": 1550}
DONE = b"data: [DONE]\n\n"


def dumps(content):
    return json.dumps(content, ensure_ascii=False).encode()


def data(content):
    return b"data: " + dumps(content) + b"\n\n"


def event(kind, **content):
    return f"event: {kind}\n".encode() + data({"type": kind, **content})


def chat(text="An answer.", model="gpt-4o-mini", usage=USAGE, finish_reason="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


def chunk(delta=None, finish_reason=None, index=0, model="gpt-4o-mini", **more):
    choices = [] if delta is None else [{"index": index, "delta": delta, "finish_reason": finish_reason}]
    return data(
        {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model, "choices": choices} | more
    )


def words(text):
    first, *rest = text.split(" ")
    return [first, *(f" {word}" for word in rest)]


def chat_stream(text="An answer.", model="gpt-4o-mini", usage=USAGE, finish_reason="stop"):
    return [
        chunk({"role": "assistant", "content": ""}, model=model),
        *(chunk({"content": word}, model=model) for word in words(text)),
        chunk({}, finish_reason, model=model),
        *([chunk(model=model, usage=usage)] if usage else []),
        DONE,
    ]


def response(text="An answer.", model="gpt-4o-mini", response_id="resp_1", **more):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {
        "type": "message",
        "id": f"msg_{response_id}",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    usage = {"input_tokens": 1200, "output_tokens": 350, "total_tokens": 1550}
    return {
        "id": response_id,
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": model,
        "output": [item],
        "usage": usage,
    } | more


def response_stream(text="An answer.", model="gpt-4o-mini", response_id="resp_1"):
    whole = response(text, model, response_id)
    item = whole["output"][0]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    return [
        event("response.created", response=whole | {"status": "in_progress", "output": [], "usage": None}),
        event("response.output_item.added", output_index=0, item=item | {"content": []}),
        event("response.content_part.added", part=item["content"][0] | {"text": ""}, **place),
        *(event("response.output_text.delta", delta=word, logprobs=[], **place) for word in words(text)),
        event("response.output_item.done", output_index=0, item=item),
        event("response.completed", response=whole),
    ]


def message(text="An answer.", model="claude-sonnet-4-5", usage=None, stop_reason="end_turn", **more):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": text}],
        "stop_reason": stop_reason,
        "usage": usage or {"input_tokens": 1200, "output_tokens": 350},
    } | more


def message_stream(text="An answer.", model="claude-sonnet-4-5", stop_reason="end_turn"):
    start = message(model=model, usage={"input_tokens": 1200, "output_tokens": 1}, stop_reason=None, content=[])
    return [
        event("message_start", message=start),
        event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        event("ping"),
        *(event("content_block_delta", index=0, delta={"type": "text_delta", "text": word}) for word in words(text)),
        event("content_block_stop", index=0),
        event("message_delta", delta={"stop_reason": stop_reason}, usage={"output_tokens": 350}),
        event("message_stop"),
    ]


def embeddings(inputs, model="text-embedding-3-small"):
    count = len(inputs) if isinstance(inputs, list) else 1
    vectors = [{"object": "embedding", "index": index, "embedding": [0.25, -0.5, index]} for index in range(count)]
    return {"object": "list", "model": model, "data": vectors, "usage": {"prompt_tokens": 8, "total_tokens": 8}}
