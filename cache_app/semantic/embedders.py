"""Turns a question into a unit vector, locally or through an upstream."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import httpx
import msgspec
import numpy as np

from cache_app.providers.openai.embeddings import Embeddings
from cache_app.semantic.embedder_specs import DIMENSIONS, LOCAL_MODELS, METERED_FLOOR
from cache_app.semantic.scorers.base import Vectors
from cache_app.upstream.sync_client import call_upstream
from cache_app.upstream.target import Target
from pricing_app.core.usage import Usage

METERED_TIMEOUT_SECONDS = 3
_MAX_REMEMBERED = 20_000
_MAX_DIMENSIONS = 4000
"""The most that pgvector's graph index takes."""


class Embedding(NamedTuple):
    vector: Vectors | None
    """None if the text is past the embedder's window."""
    usage: Usage | None = None


class Embedder(Protocol):
    floor: float

    def embed(self, text: str) -> Embedding: ...


class LocalEmbedder:
    def __init__(self, name: str, cache_dir: Path, folder: Path | None = None) -> None:
        # Only the process that embeds pays for these imports.
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        model = LOCAL_MODELS[name]
        self.floor, self._window_tokens = model.floor, model.window_tokens
        registered = f"tokentriage/{name}"
        if all(known["model"] != registered for known in TextEmbedding.list_supported_models()):
            source = ModelSource(hf=model.repository)
            TextEmbedding.add_custom_model(registered, PoolingType[model.pooling], True, source, DIMENSIONS, model.file)
        folder = folder or _downloaded(name, cache_dir)
        self._model = TextEmbedding(registered, str(cache_dir), threads=1, specific_model_path=str(folder))
        self.digest = hashlib.sha256(b"".join(_digest(folder / file) for file in model.files)).hexdigest()

    def embed(self, text: str) -> Embedding:
        # The tokenizer silently truncates before it counts, so a text that fills the window may be longer.
        if self._model.token_count(text) >= self._window_tokens:
            return Embedding(None)
        # One text at a time, since int8 results depend on the batch.
        return Embedding(_unit(np.asarray(next(iter(self._model.embed([text]))))))


class RememberingEmbedder:
    """For work that reads the same questions again and again. It keeps their hashes, and not their text."""

    def __init__(self, embedder: Embedder) -> None:
        self.floor, self._embedder = embedder.floor, embedder
        self._known: dict[int, Embedding] = {}

    def embed(self, text: str) -> Embedding:
        if len(self._known) >= _MAX_REMEMBERED:
            self._known.clear()
        return self._known.get(hash(text)) or self._known.setdefault(hash(text), self._embedder.embed(text))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _downloaded(name: str, cache_dir: Path) -> Path:
    from huggingface_hub import snapshot_download

    model, folder = LOCAL_MODELS[name], cache_dir / "models" / name
    # fastembed's own cache takes an interrupted download for a whole one.
    if not (complete := folder / ".complete").exists():
        snapshot_download(model.repository, revision=model.revision, local_dir=folder, allow_patterns=model.files)
        complete.touch()
    return folder


class _Item(msgspec.Struct):
    embedding: list[float]


class _Reply(msgspec.Struct):
    data: tuple[_Item]


class MeteredEmbedder:
    floor = METERED_FLOOR

    def __init__(self, model: str, target: Callable[[], Target]) -> None:
        self._model, self._target = model, target
        self._client = httpx.Client(timeout=METERED_TIMEOUT_SECONDS)

    def embed(self, text: str) -> Embedding:
        request = {"model": self._model, "input": text, "encoding_format": "float"}
        reply, body = call_upstream(self._client, self._target(), Embeddings(), request)
        vector = np.array(msgspec.json.decode(body, type=_Reply).data[0].embedding[:_MAX_DIMENSIONS])
        return Embedding(_unit(vector), reply.usage)


def _unit(vector: Vectors) -> Vectors:
    if not (length := float(np.linalg.norm(vector))) > 0:
        raise ValueError("the embedder returned an empty vector")
    # Rounded as the index will store it.
    return (vector / length).astype(np.float16).astype(np.float32)
