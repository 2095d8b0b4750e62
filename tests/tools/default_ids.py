#!/usr/bin/env python
"""Prints surgery/src/architectures/default_ids.inc from the config classes of the installed transformers."""

import collections
import re
import textwrap
from typing import Any

import transformers

ID_KEY = re.compile(r"\w+_token_(id|index)|(bos|eos|pad|unk|mask)_index|im_(start|end|newline)_id")
HEADER = "// Written by tests/tools/default_ids.py: settings, then the model types that have them by default.\n"


def settings_of(config: Any) -> str:
    """Such as "eos_token_id=2 text_config>llama": the ids, and the type of each nested config."""
    words = []
    for key, value in sorted(vars(config).items()):
        ids = value if isinstance(value, list) else [value]
        if ID_KEY.fullmatch(key) and ids and all(type(one) is int and one >= 0 for one in ids):
            words.append(f"{key}={str(value).replace(' ', '')}")
        elif isinstance(value, transformers.PreTrainedConfig) and value.model_type and settings_of(value):
            words.append(f"{key}>{value.model_type}")
    return " ".join(words)


def table() -> str:
    types = collections.defaultdict(set)
    for model_type in transformers.CONFIG_MAPPING:
        try:
            config = transformers.AutoConfig.for_model(model_type)
        except Exception:  # It has no defaults, or needs a package that is not installed.
            continue
        types[settings_of(config)].add(model_type)
    del types[""]

    def literal(text: str) -> str:
        return "\n ".join(f'"{line} "' for line in textwrap.wrap(text, 110, break_on_hyphens=False))

    rows = (f"{{{literal(settings)},\n {literal(' '.join(sorted(names)))}}},\n" for settings, names in types.items())
    return HEADER + "".join(sorted(rows))


if __name__ == "__main__":
    print(table(), end="")
