"""Writes the bf16 weights of a tied Llama as a GGUF with no tokenizer, which is all that llama-bench needs.

usage: llama_gguf.py FOLDER OUT bf16|f32        (run by bench_decode.py, in llama.cpp's environment)
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def main(folder: Path, out: Path, dtype: str) -> None:
    config = json.loads((folder / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32 if dtype == "f32" else gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    stored = np.memmap(folder / "model.safetensors", mode="r")
    start = 8 + int(stored[:8].view("<u8")[0])
    for name, entry in json.loads(stored[8:start].tobytes()).items():
        if name == "__metadata__":
            continue
        assert entry["dtype"] == "BF16"
        begin, end = entry["data_offsets"]
        bits = np.array(stored[start + begin : start + end]).view("<u2").reshape(entry["shape"])
        if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):  # Its RoPE turns adjacent pairs.
            bits = bits.reshape(count, 2, -1, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)
        target = names.get_name(name, try_suffixes=[".weight"])
        if bits.ndim == 1 or dtype == "f32":
            writer.add_tensor(target, (bits.astype("<u4") << 16).view("<f4"))
        else:
            writer.add_tensor(target, bits.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
