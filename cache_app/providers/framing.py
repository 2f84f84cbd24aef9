"""How a streamed reply is cut into events."""

from abc import ABC, abstractmethod


class Splitter(ABC):
    """Cuts one stream into events, keeping every byte."""

    pending_bytes = 0
    """The size of the event that is not yet complete."""

    @abstractmethod
    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes."""

    @abstractmethod
    def rest(self) -> bytes:
        """Takes the bytes of the event that is not yet complete."""

    @abstractmethod
    def data_of(self, event: bytes) -> bytes:
        """What a reader is given of the event. Empty if it holds nothing."""

    @abstractmethod
    def error_event(self, body: bytes, name: bytes = b"") -> bytes | None:
        """An error as the stream's last event. None if it can only be told by closing the connection."""


class Unframed(Splitter):
    """For audio and files, whose bytes are passed on as they come."""

    def feed(self, chunk: bytes) -> list[bytes]:
        return [chunk]

    def rest(self) -> bytes:
        return b""

    def data_of(self, event: bytes) -> bytes:
        return b""

    def error_event(self, body: bytes, name: bytes = b"") -> None:
        return None
