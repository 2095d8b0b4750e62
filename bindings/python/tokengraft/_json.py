"""Python's values as the JSON that the library reads."""

import json
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # A tensor or an array.
        return value.tolist()
    raise TypeError(f"An example cannot hold a {type(value).__name__}.")


def dumps(value: Any) -> str:
    return json.dumps(value, default=plain)
