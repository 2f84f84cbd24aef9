"""Bedrock's binary frames and Gemini's JSON array, however the network cuts them."""

import json

from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from cache_app.providers.bedrock.event_stream import FrameSplitter
from cache_app.providers.gemini.json_array import ArraySplitter
from tests.support import clouds

texts = st.text(alphabet='ab"\\{}[], \né', max_size=12)
objects = st.lists(
    st.dictionaries(texts, st.one_of(texts, st.dictionaries(texts, texts, max_size=2)), max_size=3),
    min_size=1,
    max_size=5,
)
cuts = st.lists(st.integers(0, 600), max_size=12)


def split(splitter, stream, places):
    ends = [0, *sorted(places), len(stream) + 600]
    events = [event for start, end in zip(ends, ends[1:]) for event in splitter.feed(stream[start:end])]  # noqa: B905, RUF007
    events.append(splitter.rest())
    assert b"".join(events) == stream
    return list(filter(None, map(splitter.data_of, events)))


@given(objects, cuts)
def test_frames_come_out_whole(payloads, places):
    stream = b"".join(clouds.frame("metadata", payload) for payload in payloads)
    assert list(map(json.loads, split(FrameSplitter(), stream, places))) == [{"metadata": one} for one in payloads]


@given(objects, cuts, st.integers(0, 10_000), st.integers(1, 255))
def test_any_damaged_byte_is_noticed_and_still_relayed(payloads, places, place, flipped):
    stream = bytearray(b"".join(clouds.frame("metadata", payload) for payload in payloads))
    stream[place % len(stream)] ^= flipped
    assert b"damaged" in split(FrameSplitter(), bytes(stream), places)


@given(objects, cuts, st.sampled_from([None, 2]))
def test_an_arrays_objects_come_out_whole(items, places, indent):
    assert list(map(json.loads, split(ArraySplitter(), json.dumps(items, indent=indent).encode(), places))) == items


@given(st.binary(max_size=300), cuts)
def test_no_bytes_are_lost_or_break_a_splitter(stream, places):
    for splitter in (FrameSplitter(), ArraySplitter()):
        split(splitter, stream, places)


def test_botocore_reads_our_error_frame():
    (buffer := EventStreamBuffer()).add_data(FrameSplitter().error_event(b'{"message":"Broken."}'))
    [message] = buffer
    assert (message.headers[":message-type"], message.payload) == ("exception", b'{"message":"Broken."}')
