"""What a call consumed, in terms that are the same for every provider.

These structs are stored, in journals and cache entries, by position: add fields at the end, with a default.
"""

from datetime import date
from decimal import Decimal
from operator import add

from msgspec import Struct
from msgspec.structs import astuple, replace

STANDARD, BATCH = "standard", "batch"

# A tariff's modifiers, beside those that a reply names, such as `fast`.
REGIONAL = "regional"
"""An address that keeps the data in one region, for an uplift on some models."""
FEDRAMP = "fedramp"
UPLIFTS = (REGIONAL, FEDRAMP)
MODEL_ROUTER = "model_router"
"""Azure's router chose the model, and adds its own fee."""
REGION = "region:"
"""A prefix, followed by a cloud's region, for which the list may have separate entries."""
UNKNOWN = "unknown:"
"""A prefix, followed by the name of a count in the usage that is not understood."""


class Tokens(Struct, frozen=True, array_like=True, gc=False):
    """Disjoint buckets: each token is in exactly one, so each is priced once."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0
    audio_input: int = 0
    output: int = 0
    reasoning: int = 0
    audio_output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_long + self.audio_input

    @property
    def completion(self) -> int:
        return self.output + self.reasoning + self.audio_output

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(*map(add, astuple(self), astuple(other)))

    def __mul__(self, times: int) -> "Tokens":
        return Tokens(*(count * times for count in astuple(self)))

    def as_repeat(self) -> "Tokens":
        """The same call made again while the provider's cache is warm: what it wrote, it now reads."""
        read = self.cache_read + self.cache_write + self.cache_write_long
        return replace(self, cache_read=read, cache_write=0, cache_write_long=0)


BUCKETS: tuple[str, ...] = Tokens.__struct_fields__
NO_TOKENS = Tokens()

IMAGE_INPUT, VIDEO_INPUT, IMAGE_OUTPUT, CACHED_AUDIO = "image_input", "video_input", "image_output", "cached_audio"
PARTS = {IMAGE_INPUT: "input", VIDEO_INPUT: "input", IMAGE_OUTPUT: "output", CACHED_AUDIO: "cache_read"}
"""Tokens that have a rate of their own, with the bucket that holds them. A tariff counts them among its fees."""
SEARCH_UNIT, AUDIO_SECOND, CHARACTER, IMAGE = UNITS = ("search_unit", "audio_second", "character", "image")
"""What a call that is not billed by the token is billed by. A tariff counts these among its fees too."""


def billed_as(bucket: str) -> str:
    """Names the bucket whose rate applies if this one has none. Providers bill reasoning and audio output as output."""
    return "output" if bucket in ("output", "reasoning", "audio_output") else "input"


_TERMS_OF = "terms of "


def period_for(name: str, day: date) -> str:
    """A tariff's `period`: that of its card, such as off-peak, and the day from which its contract's terms held."""
    return name if day == date.min else f"{name}{name and ', '}{_TERMS_OF}{day}"


def period_parts(period: str) -> tuple[str, date]:
    name, _, day = period.partition(_TERMS_OF)
    return name.removesuffix(", "), date.fromisoformat(day) if day else date.min


class SideCall(Struct, frozen=True, array_like=True):
    """A further model call that the provider made for the request, such as compaction or an advisor."""

    model: str
    tokens: Tokens


class Tariff(Struct, frozen=True, array_like=True):
    """All that decides a call's price, apart from its own token counts.

    Calls with one tariff and one long-context band can be priced from their token sums.
    """

    upstream: str
    provider: str
    model: str
    requested_model: str
    tier: str = STANDARD
    modifiers: tuple[str, ...] = ()
    period: str = ""
    fees: tuple[tuple[str, int], ...] = ()
    side_calls: tuple[SideCall, ...] = ()


class Usage(Struct, frozen=True, array_like=True):
    tariff: Tariff
    tokens: Tokens
    """The tokens of the call and its side calls together."""
    reported_usd: Decimal | None = None
    """The provider's own figure, kept beside ours."""

    @property
    def prompt_tokens(self) -> int:
        """The length of the call's own prompt, which selects its long-context band."""
        length = self.tokens.prompt
        for call in self.tariff.side_calls:
            length -= call.tokens.prompt
        return length

    def as_repeat(self) -> "Usage":
        """The same request made again while the provider's cache is warm."""
        if not (self.tokens.cache_write or self.tokens.cache_write_long):
            return self
        side_calls = tuple(SideCall(call.model, call.tokens.as_repeat()) for call in self.tariff.side_calls)
        return Usage(replace(self.tariff, side_calls=side_calls), self.tokens.as_repeat(), self.reported_usd)
