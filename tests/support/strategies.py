from hypothesis import strategies as st

# Names that the dialects look for, so that generated JSON reaches their code.
_WORDS = st.sampled_from(
    [
        "messages",
        "content",
        "input",
        "tools",
        "type",
        "role",
        "id",
        "container",
        "thread",
        "stream_options",
        "usage",
        "choices",
        "delta",
        "message",
        "index",
        "tool_calls",
        "function",
        "arguments",
        "output",
        "response",
        "status",
        "text",
        "finish_reason",
        "stop_reason",
        "prompt_tokens",
        "input_tokens",
        "output_tokens",
        "total_tokens",
        "iterations",
        "model",
        "error",
        "data",
        "file_id",
        "url",
        "audio",
        "stop",
        "completed",
        "message_delta",
        "message_start",
        "content_block_delta",
        "response.completed",
        "tool_addition",
        "cost",
        "cached_tokens",
        "prompt_tokens_details",
    ]
)
_scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | _WORDS
    | st.text(max_size=4)
)
json_values = st.recursive(
    _scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=4), max_leaves=15
)
json_objects = st.dictionaries(_WORDS, json_values, max_size=5)
