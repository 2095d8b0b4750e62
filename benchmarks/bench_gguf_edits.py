"""Adds 16 tokens to a Q4_K_M file of Qwen3-4B's shape, and keeps half its vocabulary, beside cp. Needs 6 GB of disk."""

import functools
import json
import os
import sys
from pathlib import Path
from typing import Any

from measure import DATA, TOKENGRAFT, Command, print_table, run, side_by_side

TOKENS, WIDTH, INNER, LAYERS, HEADS, KEY_HEADS, HEAD = 151936, 2560, 9728, 36, 32, 8, 128


def write_source(path: Path) -> None:
    """The blocks are random, with scales that make weights of a usual size."""
    import gguf
    import numpy as np

    from make_checkpoint import make_tokenizer

    writer, draw = gguf.GGUFWriter(path, "qwen3"), np.random.default_rng(0)
    writer.add_block_count(LAYERS)
    writer.add_context_length(40960)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    tokenizer = make_tokenizer(TOKENS, 0)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(TOKENS)))
    writer.add_token_types([gguf.TokenType.NORMAL] * (TOKENS - 3) + [gguf.TokenType.CONTROL] * 3)
    writer.add_token_merges([" ".join(merge) for merge in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)

    q4, q6 = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q6_K

    @functools.cache
    def blocks(rows: int, width: int, kind: gguf.GGMLQuantizationType) -> Any:
        content = draw.integers(0, 256, (rows * width // 256, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        scales = content.view(np.float16)
        scales[:, slice(0, 2) if kind == q4 else slice(-1, None)] = 2e-5
        return content.reshape(rows, -1)

    writer.add_tensor("token_embd.weight", blocks(TOKENS, WIDTH, q6), raw_dtype=q6)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        favoured = q6 if layer % 2 else q4
        for name, size in dict(attn_norm=WIDTH, ffn_norm=WIDTH, attn_q_norm=HEAD, attn_k_norm=HEAD).items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(size, np.float32))
        for name, (rows, width, kind) in dict(
            attn_q=(HEADS * HEAD, WIDTH, q4),
            attn_k=(KEY_HEADS * HEAD, WIDTH, q4),
            attn_v=(KEY_HEADS * HEAD, WIDTH, favoured),
            attn_output=(WIDTH, HEADS * HEAD, q4),
            ffn_gate=(INNER, WIDTH, q4),
            ffn_up=(INNER, WIDTH, q4),
            ffn_down=(WIDTH, INNER, favoured),
        ).items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", blocks(rows, width, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    source, out, ids = DATA / "qwen3-4b-q4_k_m.gguf", DATA / "edited.gguf", DATA / "half-the-ids.txt"
    DATA.mkdir(parents=True, exist_ok=True)
    if not source.exists():
        run([sys.executable, __file__, out])  # In a process of its own, whose memory is not counted as ours.
        out.rename(source)
    ids.write_text("\n".join(map(str, range(0, TOKENS, 2))))

    def clear() -> None:
        out.unlink(missing_ok=True)
        os.sync()

    commands: dict[str, Command] = {
        "cp": ["cp", source, out],
        "add-tokens": [
            TOKENGRAFT,
            "add-tokens",
            source,
            "--special",
            "--range",
            "<new_{}>",
            16,
            "-o",
            out,
            "--no-sync",
        ],
        "prune --keep-ids": [TOKENGRAFT, "prune", source, "--keep-ids", ids, "-o", out, "--no-sync"],
    }
    clear()
    run(commands["cp"])  # Warms the page cache.
    runs = side_by_side(commands, 7, clear)
    clear()
    rows = [
        (n, f"{r.seconds:.2f}", f"{r.seconds / runs['cp'].seconds:.2f}", f"{r.peak_mib:.0f}") for n, r in runs.items()
    ]
    print_table(f"{source.stat().st_size / 1e9:.1f} GB", ["Program", "Seconds", "Times cp", "Peak MiB"], rows)
    print(runs["prune --keep-ids"].stdout)


if __name__ == "__main__":
    write_source(Path(sys.argv[1])) if sys.argv[1:] else main()
