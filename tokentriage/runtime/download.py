"""A script that installs conda-forge packages: `download.py PREFIX CACHE SPEC...`. On failure it prints the cause.

It is a process of its own because py-rattler's threads can crash an interpreter that is shutting down.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def _install(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except BaseException as error:  # py-rattler's errors share no narrower base.
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
