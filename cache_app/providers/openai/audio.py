"""OpenAI's speech, transcription and translation."""

import math
import re
from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.cacheability import Bypass, Cacheability
from cache_app.providers.dialect import Api, Dialect, Reader, UncacheableReason
from cache_app.providers.estimates import text_tokens
from cache_app.providers.framing import Splitter, Unframed
from cache_app.providers.openai.usage import has_totals, read_usage
from cache_app.providers.request_body import Json, member
from cache_app.providers.sse import EventSplitter
from cache_app.providers.usage import count, reported_usd, served
from pricing_app.core.usage import AUDIO_SECOND, CHARACTER, NO_TOKENS, Tariff, Tokens, Usage

# For estimates: people say about 900 characters a minute, which is about 1,250 tokens of generated audio.
_CHARACTERS_A_SECOND, _AUDIO_TOKENS_A_CHARACTER = 15, 1.4
_BYTES_A_SECOND = 4000
"""Of a recording that is much compressed."""
_CUE_END = re.compile(r"--> (?:(\d{1,3}):)?(\d\d):(\d\d)")


class _Part(Struct):
    """A whole reply, or one event of a stream."""

    type: str = ""
    text: Any = None
    delta: Any = None
    duration: Any = None
    model: Any = None
    usage: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Part).decode


def _by_unit(tariff: Tariff, unit: str, amount: float) -> Usage:
    return Usage(served(tariff, None, None, fees={unit: max(math.ceil(amount), 1)}), NO_TOKENS)


class _AudioReader(Reader):
    _last = _Part()

    def _event(self, data: bytes) -> bool:
        if not data.startswith(b"[DONE]"):
            self._take(part := self._parse(_decode, data))
            self.ended = part.type.endswith(".done")
        return True

    def _take(self, part: _Part) -> None:
        self._last = part
        if part.error or part.type == "error":
            self.flaw = UncacheableReason.ERROR


class SpeechReader(_AudioReader):
    _is_raw = False

    def read_head(self, headers: Any) -> None:
        self._is_raw = not re.search("json|event-stream", headers.get("content-type", "json"))
        self.has_output = self._is_raw

    def read_end(self) -> None:
        self.ended |= self._is_raw

    def _body(self, body: bytes) -> None:
        self._take(self._parse(_decode, body))
        self.has_output = b'"audio' in body  # Some servers wrap it in JSON.

    def _take(self, part: _Part) -> None:
        super()._take(part)
        self.has_output |= part.type.startswith("speech.")

    def _has_final_usage(self) -> bool:
        is_by_character = not _speaks_tokens(self.tariff) and self.has_output
        return self.ended and (is_by_character or bool(count(self._last.usage, "output_tokens")))

    def _usage(self) -> Usage:
        if not (spoken := count(self._last.usage, "output_tokens")):
            return self.estimate()
        return Usage(self.tariff, Tokens(count(self._last.usage, "input_tokens"), audio_output=spoken))

    def estimate(self) -> Usage:
        return Speech().ample_usage(self.request, self.tariff)

    def _judge(self) -> UncacheableReason | None:
        self.output_text.append(str(self.request.get("input")))  # It says all of it, so no rule may mask any.
        return None if self.has_output else UncacheableReason.EMPTY


def _speaks_tokens(tariff: Tariff) -> bool:
    return "gpt-" in tariff.model or "gemini" in tariff.model


class Speech(Dialect):
    name = "speech"
    path = "/v1/audio/speech"
    api = Api.OPENAI
    reader = SpeechReader
    generates_text = False

    def splitter_for(self, content_type: bytes, asked_for_stream: bool) -> Splitter | None:
        if b"event-stream" in content_type:
            return EventSplitter()
        return None if b"json" in content_type else Unframed()

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        cacheability.names_state("voice.id", member(request.get("voice"), "id"))
        return cacheability

    def ample_usage(self, request: Json, tariff: Tariff) -> Usage:
        characters = len(str(request.get("input") or ""))
        if not _speaks_tokens(tariff):
            return _by_unit(tariff, CHARACTER, characters)
        read = text_tokens([request.get("input"), request.get("instructions")])
        return Usage(tariff, Tokens(read, audio_output=round(characters * _AUDIO_TOKENS_A_CHARACTER)))


class TranscriptReader(_AudioReader):
    _is_json = True

    def read_head(self, headers: Any) -> None:
        self._is_json = "json" in headers.get("content-type", "json")

    def _body(self, body: bytes) -> None:
        self._take(self._parse(_decode, body) if self._is_json else _Part(text=body.decode(errors="replace")))
        self.has_output = isinstance(self._last.text, str)  # Silence is billed too.

    def _take(self, part: _Part) -> None:
        super()._take(part)
        self._note_output(part.delta)

    def _seconds(self) -> float:
        reported = member(self._last.usage, "seconds") or self._last.duration
        seconds = float(reported) if isinstance(reported, int | float | str) else 0
        return seconds if 0 < seconds < 10**7 else 0

    def _has_final_usage(self) -> bool:
        return self.ended and (has_totals(self._last.usage, has_output=False) or bool(self._seconds()))

    def _usage(self) -> Usage:
        usage = self._last.usage or {}
        if not has_totals(usage, has_output=False):
            by_length = _by_unit(self.tariff, AUDIO_SECOND, self._seconds())
            return Usage(by_length.tariff, NO_TOKENS, reported_usd(usage))
        renamed = {"input_tokens_details" if name == "input_token_details" else name: usage[name] for name in usage}
        renamed.pop("seconds", None)
        return read_usage(renamed, self.tariff, self._last.model, None, {})

    def estimate(self) -> Usage:
        """The recording is as long as its last subtitle says, or else as its words would take to say."""
        text = self._last.text if isinstance(self._last.text, str) else "".join(self._output_seen.written)
        ends = [
            int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds) + 1
            for hours, minutes, seconds in _CUE_END.findall(text)
        ]
        return _by_unit(self.tariff, AUDIO_SECOND, max(ends, default=len(text) / _CHARACTERS_A_SECOND))

    def _judge(self) -> UncacheableReason | None:
        self.output_text.append(str(text := self._last.text))
        return None if isinstance(text, str) and text.strip() else UncacheableReason.EMPTY


class Transcription(Dialect):
    name = "transcriptions"
    api = Api.OPENAI
    reader = TranscriptReader
    generates_text = False
    takes_uploads = True

    def __init__(self, path: str) -> None:
        self.path = path

    def splitter_for(self, content_type: bytes, asked_for_stream: bool) -> Splitter | None:
        return super().splitter_for(content_type, False)  # Whisper ignores `stream`, and may answer in plain text.

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        cacheability.content({field: request.get(field) for field in ("url", "file_url", "file_id")})
        cacheability.flag(Bypass.REMOTE_CONTENT, isinstance(request.get("file"), str))
        return cacheability

    def ample_usage(self, request: Json, tariff: Tariff) -> Usage:
        size = member(request.get("file"), "bytes")
        return _by_unit(tariff, AUDIO_SECOND, size / _BYTES_A_SECOND if type(size) is int and size < 2**40 else 3600)
