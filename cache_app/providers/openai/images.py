"""OpenAI's image generation and editing."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from cache_app.providers.cacheability import Cacheability, check_gateway_fields
from cache_app.providers.dialect import Api, Dialect, Reader, UncacheableReason
from cache_app.providers.estimates import text_tokens
from cache_app.providers.request_body import Json, choices_of, is_name
from cache_app.providers.usage import count, reported_usd, served, unknown_counts
from pricing_app.core.usage import IMAGE, IMAGE_INPUT, IMAGE_OUTPUT, NO_TOKENS, SideCall, Tariff, Tokens, Usage

_DETAILS = dict.fromkeys(("text_tokens", "image_tokens"))
_KNOWN = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens")) | dict.fromkeys(
    ("input_tokens_details", "output_tokens_details"), _DETAILS
)
_USUAL_IMAGE_TOKENS, _AMPLE_IMAGE_TOKENS = 1056, 8000
"""Those of a square image of medium quality, and more than those of a large one of high quality."""


class _Image(Struct, gc=False):
    b64_json: Raw = Raw()
    url: Any = None


class _Images(Struct):
    """A whole reply, or one event of a stream."""

    type: str = ""
    data: list[_Image] = []
    model: Any = None
    usage: Json | None = None
    svg_usage: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Images).decode


class ImagesReader(Reader):
    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._billed: list[_Images] = []
        """The parts of the reply that finish an image."""

    def _body(self, body: bytes) -> None:
        self.has_output = b'"b64_json"' in body or b'"url"' in body
        self._take(self._parse(_decode, body))

    def _event(self, data: bytes) -> bool:
        if not data.startswith(b"[DONE]"):
            event = self._parse(_decode, data)
            self.has_output |= event.type.startswith("image_")
            if event.error or event.type.endswith((".completed", "error")):
                self._take(event)
                self.ended = len(self._billed) >= choices_of(self.request)
        return True

    def _take(self, part: _Images) -> None:
        if part.error or part.type == "error":
            self.flaw = UncacheableReason.ERROR
        else:
            self._billed.append(part)

    def _has_final_usage(self) -> bool:
        return self.ended and self.has_output and bool(self._billed)

    def _usage(self) -> Usage:
        usages = [part.usage for part in self._billed if part.usage]
        model = self._billed[0].model if self._billed else None
        cost = reported_usd(usages[0]) if len(usages) == 1 else None
        if not (output := sum(count(usage, "output_tokens") for usage in usages)):
            images = sum(len(part.data) or bool(part.type) for part in self._billed)
            return Usage(served(self.tariff, model, None, fees={IMAGE: images}), NO_TOKENS, cost)
        tokens = Tokens(sum(count(usage, "input_tokens") for usage in usages), output=output)
        seen = sum(count(usage.get("input_tokens_details"), "image_tokens") for usage in usages)
        written = sum(count(usage.get("output_tokens_details"), "text_tokens") for usage in usages)
        parts = {IMAGE_INPUT: min(seen, tokens.input), IMAGE_OUTPUT: max(output - written, 0)}
        traced = tuple(_tracing(part.svg_usage) for part in self._billed if part.svg_usage)
        tariff = served(self.tariff, model, None, unknown_counts(usages[0], _KNOWN), parts, traced)
        return Usage(tariff, sum((call.tokens for call in traced), tokens), cost)

    def estimate(self) -> Usage:
        return _usage_of(self.request, self.tariff, _USUAL_IMAGE_TOKENS if self.has_output else 0)

    def _judge(self) -> UncacheableReason | None:
        self.output_text.append(str(self.request.get("prompt")))  # It may show any of it, so no rule may mask any.
        if any(image.url for part in self._billed for image in part.data):
            return UncacheableReason.EXPIRING
        return None if self.has_output else UncacheableReason.EMPTY


def _tracing(usage: Json) -> SideCall:
    """The call to a second model, which turns the image into SVG."""
    tokens = Tokens(count(usage, "input_tokens"), output=count(usage, "output_tokens"))
    return SideCall(usage["model"] if is_name(usage.get("model")) else "svg", tokens)


def _usage_of(request: Json, tariff: Tariff, tokens_an_image: int) -> Usage:
    output = tokens_an_image * min(choices_of(request), 1000)
    tokens = Tokens(text_tokens(request.get("prompt")), output=output)
    return Usage(served(tariff, None, None, fees={IMAGE_OUTPUT: output}), tokens)


class Images(Dialect):
    """No field is ignored: the reply echoes `user`."""

    name = "images"
    api = Api.OPENAI
    reader = ImagesReader
    is_always_sampled = True
    takes_uploads = True

    def __init__(self, path: str) -> None:
        self.path = path

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        for field in ("images", "image", "mask"):
            cacheability.content(request.get(field))
        cacheability.content({field: request.get(field) for field in ("image_url", "file_id")})
        check_gateway_fields(request, cacheability)
        return cacheability

    def ample_usage(self, request: Json, tariff: Tariff) -> Usage:
        return _usage_of(request, tariff, _AMPLE_IMAGE_TOKENS)
