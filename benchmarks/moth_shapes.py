"""The tensors of a moth of default size."""

import itertools
import math
from collections.abc import Sequence

VOCABULARY = 32768
ROWS_PER_HEAD = 262_144
HEADS = 16


def table_rows(rows_per_head: int) -> int:
    primes = (n for n in itertools.count(rows_per_head + 1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    return sum(itertools.islice(primes, HEADS))


def weight_shapes(engram_layers: Sequence[int], rows_per_head: int = ROWS_PER_HEAD) -> dict[str, tuple[int, int]]:
    """Of all but cid_map."""
    shapes = {"embed": (VOCABULARY, 640), "head": (VOCABULARY, 640)}
    for i in range(16):
        block = {"attn.w_q": (640, 640), "attn.w_kv_local": (256, 640), "attn.w_o": (640, 640)}
        block |= {"mlp.up": (2560, 640), "mlp.down": (640, 2560)}
        if i % 4 == 0:
            block["attn.w_kv_global"] = (256, 640)
        if i in engram_layers:
            block["engram.table"] = (table_rows(rows_per_head), 64)
            block |= {"engram.w_k": (640, 1024), "engram.w_v": (640, 1024)}
        shapes |= {f"blocks.{i}.{name}": shape for name, shape in block.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}
