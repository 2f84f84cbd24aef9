"""Google reads each field of a request in camelCase and in snake_case, and one request may mix them."""

import re
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=256)
def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def given(holder: Any, name: str) -> Any:
    """The field in either spelling, or None."""
    if not isinstance(holder, dict):
        return None
    return value if (value := holder.get(name)) is not None else holder.get(snake_case(name))


def both_spellings(*names: str) -> frozenset[str]:
    return frozenset((*names, *map(snake_case, names)))
