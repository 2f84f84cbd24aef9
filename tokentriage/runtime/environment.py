"""The one place where the environment is read. Each field is a variable, and its `doc` is the reference text."""

import math
import os
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs

from cache_app.semantic.embedder_specs import LOCAL_MODELS
from cache_app.upstream.addresses import address_problem, credential_problem
from tokentriage.runtime import SetUpError

_MIN_SECRET_LENGTH = 16

Check = Callable[[str], str]
"""Says what is wrong with a variable's text, or returns "" if nothing is."""


def _url(*schemes: str) -> Check:
    return lambda text: "" if urlsplit(text).scheme in schemes else f"It must start with {':// or '.join(schemes)}://."


def _one_of(*choices: str) -> Check:
    return lambda text: "" if text in choices else f"It must be {' or '.join(choices)}."


def _secret_problem(text: str) -> str:
    return "" if len(text) >= _MIN_SECRET_LENGTH else f"It must be at least {_MIN_SECRET_LENGTH} characters long."


def _judge_problem(text: str) -> str:
    return "" if all(text.partition(":")) else "It must be UPSTREAM:MODEL, such as openai:gpt-4o-mini."


def _embedder_problem(text: str) -> str:
    is_known = text in (*LOCAL_MODELS, "off") or all(text.partition(":"))
    return "" if is_known else f"It must be {', '.join(LOCAL_MODELS)}, off, or UPSTREAM:MODEL."


def _variable(default: Any, doc: str, check: Check | None = None, name: str = "") -> Any:
    return field(default=default, metadata={"doc": doc, "check": check, "name": name})


def _parse(spec: Field, text: str) -> Path | float | str:
    """Reads a variable as its field's type: a folder, a number above zero, or text that passes the field's check."""
    if spec.type in (Path, Path | None):
        return Path(text).expanduser().resolve()
    if spec.type is float:
        if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < math.inf:
            raise ValueError("It must be a number above zero.")
        return float(text)
    if spec.metadata["check"] and (problem := spec.metadata["check"](text)):
        raise ValueError(problem)
    return text


def _default_cache_dir() -> Path:
    # Postgres does not run as root, and no other user can reach root's home.
    return Path("/var/cache/tokentriage") if os.geteuid() == 0 else platformdirs.user_cache_path("tokentriage")


@dataclass(frozen=True, repr=False)
class Environment:
    data_dir: Path = _variable(
        platformdirs.user_data_path("tokentriage"),
        "All state, secrets included. Other users cannot read it. By default, the user's data folder.",
    )
    cache_dir: Path = _variable(
        _default_cache_dir(),
        "Downloaded programs. By default, the user's cache folder, or `/var/cache/tokentriage` for root.",
    )
    database_url: str = _variable(
        "", "Postgres 15 or later, with pgvector. Unset, an embedded one runs.", _url("postgresql", "postgres")
    )
    redis_url: str = _variable(
        "",
        "Redis 7 or later, or Valkey, not in cluster mode. Unset, an embedded one runs.",
        _url("redis", "rediss", "unix"),
    )
    secret_key: str = _variable(
        "",
        "Encrypts stored credentials and signs sessions. The same on all instances that share a database. "
        "Unset, one is generated into the data folder.",
        _secret_problem,
    )
    openai_api_key: str = _variable(
        "", "The credential of the upstream `openai`.", credential_problem, "OPENAI_API_KEY"
    )
    anthropic_api_key: str = _variable(
        "", "The credential of the upstream `anthropic`.", credential_problem, "ANTHROPIC_API_KEY"
    )
    openai_base_url: str = _variable(
        "https://api.openai.com/v1", "The address of the upstream `openai`, with `/v1`.", address_problem
    )
    anthropic_base_url: str = _variable(
        "https://api.anthropic.com", "The address of the upstream `anthropic`, without `/v1`.", address_problem
    )
    upstream_timeout_seconds: float = _variable(
        600, "How long an upstream may stay silent before the caller gets a 504."
    )
    shutdown_seconds: float = _variable(30, "How long calls in flight get to finish when the product stops.")
    max_body_mb: float = _variable(64, "A larger request gets a 413.")
    max_upload_mb: float = _variable(
        512, "The same for an upload, which waits in the data folder. A worker holds up to four of the largest."
    )
    max_in_flight_mb: float = _variable(
        512,
        "The request bodies that one worker holds at once. Those over 1 MB may fill half. "
        "A request waits up to 10 s for room, and then gets a 503.",
    )
    max_entry_mb: float = _variable(20, "A larger reply is relayed and not stored.")
    embedder: str = _variable(
        "minilm",
        "`minilm`, `bge-small`, `multilingual`, `UPSTREAM:MODEL` for a metered one, or `off`.",
        _embedder_problem,
    )
    embedder_dir: Path | None = _variable(
        None, "A folder that holds the local embedder's files. Unset, they are downloaded from Hugging Face."
    )
    judge: str = _variable(
        "", "`UPSTREAM:MODEL`, a chat model that suggests labels. Unset, there is none.", _judge_problem
    )
    price_url: str = _variable(
        "", "A price list to import on a schedule. Unset, nothing is fetched.", _url("https", "http")
    )
    price_refresh_hours: float = _variable(24, "How often that list is fetched.")
    max_cache_mb: float = _variable(4096, "Beyond this, the entries that would expire soonest are evicted.")
    row_days: float = _variable(400, "How long rows are kept. Totals and statements are kept for good.")
    text_days: float = _variable(30, "How long review pairs and samples keep their text.")
    sampling: str = _variable(
        "on", "`off` keeps no sample of requests, and so finds no opportunities.", _one_of("on", "off")
    )
    webhook_url: str = _variable("", "Where alerts are posted. Unset, there are none.", _url("https", "http"))
    webhook_secret: str = _variable("", "Signs each alert, as `X-TT-Signature: sha256=HMAC` of its body.")
    log_format: str = _variable("text", "`text` or `json`.", _one_of("text", "json"))
    log_requests: str = _variable(
        "errors", "Which requests get a log line: `errors` or `all`.", _one_of("errors", "all")
    )
    public_url: str = _variable(
        "",
        "The address that people use, such as `https://llm.example.com`, when a reverse proxy is in front.",
        address_problem,
    )
    allowed_hosts: str = _variable(
        "",
        "Further host names, separated by commas, on which the pages and the API answer. "
        "Unset, they answer on loopback and the public address, or on any name when `--host` is not loopback.",
    )

    @property
    def has_embedded_server(self) -> bool:
        return not (self.database_url and self.redis_url)

    def absolute_folders(self) -> dict[str, str]:
        """Returns the folder variables as absolute paths, for a child process, which has another working folder."""
        values = {name: getattr(self, spec.name) for name, spec in self.variables().items()}
        return {name: str(value) for name, value in values.items() if isinstance(value, Path)}

    @classmethod
    def variables(cls) -> dict[str, Any]:
        return {spec.metadata["name"] or f"TOKENTRIAGE_{spec.name.upper()}": spec for spec in fields(cls)}

    @classmethod
    def read(cls) -> "Environment":
        values: dict[str, Any] = {}
        for name, spec in cls.variables().items():
            if text := os.environ.get(name, "").strip():
                try:
                    values[spec.name] = _parse(spec, text)
                except ValueError as error:
                    raise SetUpError(f"{name} is not valid. {error}") from error
        return cls(**values)
