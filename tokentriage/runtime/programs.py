"""Installs conda-forge's builds of Postgres, pgvector and Valkey, once for each user."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from tokentriage.runtime import SetUpError
from tokentriage.runtime.locks import locked

POSTGRES_MAJOR = "18"
"""Part of the data format: a folder made by one major version does not open under another."""
_SPECS = (f"postgresql {POSTGRES_MAJOR}.*", "pgvector >=0.8", "valkey-server 9.*")


def installed(cache_dir: Path) -> Path:
    """The folder that holds the programs."""
    prefix = cache_dir / f"postgres-{POSTGRES_MAJOR}-valkey-9"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    # As root, another user runs Postgres from here.
    umask = os.umask(0o022)
    try:
        cache_dir.mkdir(parents=True, exist_ok=True)
        with locked(cache_dir / "install.lock"):
            if not complete.exists():
                print(
                    "Downloading Postgres, pgvector and Valkey from conda-forge (about 55 MB, once).", file=sys.stderr
                )
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(prefix, cache_dir / "downloads"))
                complete.touch()
    except Exception as error:  # py-rattler's errors share no narrower base.
        raise SetUpError(
            f"Postgres and Redis could not be installed into {cache_dir}: {str(error).strip()}\n"
            "Check the connection to conda-forge (HTTPS_PROXY is honoured) and that TOKENTRIAGE_CACHE_DIR is writable, "
            "then try again. Or use your own servers: set TOKENTRIAGE_DATABASE_URL and TOKENTRIAGE_REDIS_URL."
        ) from error
    finally:
        os.umask(umask)
    return prefix / "bin"


async def _install(prefix: Path, downloads: Path) -> None:
    import rattler  # Large, and needed once.

    records = await rattler.solve(
        ["conda-forge"],
        _SPECS,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
