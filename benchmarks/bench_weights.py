"""`--weights` beside llama.cpp: speed at the shape of Qwen3-0.6B, and bits per byte on SmolLM2-135M.

usage: bench_weights.py [speed] [quality] [memory]
"""

import json
import shutil
import sys
from pathlib import Path

from held_out import MODEL, bits_per_byte, english
from measure import (
    DATA,
    ROOT,
    TOKENGRAFT,
    Command,
    model_folder,
    print_table,
    python_with,
    random_model,
    run,
    side_by_side,
)

WIDTHS: dict[str, Command] = {"bf16": [], "q8": ["--weights", "q8"], "q4": ["--weights", "q4"]}
STEPS, PROMPT = 64, 512
AS_Q4_0 = """
import sys, safetensors.torch as files
tensors = files.load_file(sys.argv[1])
for name in (name for name in tensors if name.endswith("proj.weight")):
    blocks = tensors[name].float().view(-1, 32)
    step = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
    tensors[name] = (((blocks / step + 8.5).floor().clamp_max(15) - 8) * step.half()).view_as(tensors[name])
files.save_file(tensors, sys.argv[2])
"""
ZEROS_8B = """
import json, sys, torch, transformers
config = transformers.Qwen3Config(intermediate_size=12288, num_hidden_layers=36, num_key_value_heads=8)
config.save_pretrained(sys.argv[1])
with torch.device("meta"):
    tensors = transformers.Qwen3ForCausalLM(config).state_dict()
header, end = {}, 0
for name, tensor in tensors.items():
    header[name] = dict(dtype="BF16", shape=tensor.shape, data_offsets=[end, end := end + 2 * tensor.numel()])
text = json.dumps(header).encode().ljust(1 << 16)
with open(sys.argv[1] + "/model.safetensors", "wb") as file:
    file.truncate(file.write(len(text).to_bytes(8, "little") + text) + end)
"""
"""Writes a sparse file, which takes no room on the disk."""


def native_llama_cpp() -> Path:
    """conda-forge's build lacks AVX2, so this one is compiled here, once, in an environment of its own."""
    options = ["--no-binary", "llama-cpp-python", "-Ccmake.args=-DGGML_NATIVE=ON;-DLLAVA_BUILD=OFF"]
    return python_with("llama-cpp", ["install", "llama-cpp-python", *options])


def speed() -> None:
    model, python = random_model("qwen3-0.6b"), native_llama_cpp()

    def generate(width: str, prompt: int, steps: int) -> Command:
        ids = ",".join(str(1000 + i) for i in range(prompt))
        flags: Command = ["--ids", ids, "--steps", steps, "--temp", 0, "--ignore-eos", "--json"]
        return [TOKENGRAFT, "generate", model, *flags, *WIDTHS[width]]

    rows = []
    for width, dtype in zip(WIDTHS, ("bf16", "q8_0", "q4_0"), strict=True):
        run([TOKENGRAFT, "convert", model, "-o", DATA / "qwen3.gguf", "--dtype", dtype, "--force", "--no-sync"])
        commands: dict[str, Command] = {
            "start": generate(width, 1, 1),
            "decode": generate(width, 1, STEPS + 1),
            "prompt": generate(width, PROMPT, 1),
            "peer": [python, ROOT / "benchmarks/llama_peer.py", DATA / "qwen3.gguf", PROMPT, STEPS],
        }
        start, decode, prompt, peer = side_by_side(commands).values()
        theirs = json.loads(peer.stdout)
        rows.append(
            [
                width,
                f"{STEPS / json.loads(decode.stdout)['decode_seconds']:.1f} and {STEPS / theirs['decode_seconds']:.1f}",
                f"{PROMPT / (prompt.seconds - start.seconds):.0f} and {PROMPT / theirs['prompt_seconds']:.0f}",
                f"{start.seconds:.1f}",
                f"{decode.peak_mib:.0f}",
            ]
        )
    print_table(
        "The shape of Qwen3-0.6B. A second figure is llama.cpp's",
        ["Weights", "Decoding, tokens/s", "A prompt of 512, tokens/s", "Seconds to the first token", "Peak MiB"],
        rows,
    )


def quality() -> None:
    source, text, rounded = model_folder(MODEL), english(DATA), DATA / "as-q4_0"
    shutil.copytree(source, rounded, dirs_exist_ok=True)
    run([sys.executable, "-c", AS_Q4_0, source / "model.safetensors", rounded / "model.safetensors"])
    scores = {name: bits_per_byte(source, text, *flags) for name, flags in WIDTHS.items()}
    scores["q4_0's rounding of the layers"] = bits_per_byte(rounded, text)
    print_table(
        "English",
        ["Weights", "Bits per byte", ""],
        ([name, f"{bits:.4f}", f"{bits / scores['bf16'] - 1:+.2%}"] for name, bits in scores.items()),
    )


def memory() -> None:
    folder, data = DATA / "qwen3-8b-zeros", DATA / "ids.jsonl"
    run([sys.executable, "-c", ZEROS_8B, folder])
    data.write_text(json.dumps({"input_ids": list(range(PROMPT))}))
    flags: Command = ["--weights", "q4", "--lora-rank", 16, "--checkpoint-activations", "--steps", 1, "--batch-size", 1]
    done = run([TOKENGRAFT, "train", folder, "--data", data, *flags, "-o", folder.with_suffix(".run"), "--force"])
    print(f"\nLoRA in q4 at the shape of Qwen3-8B, on {PROMPT} tokens: {done.peak_mib:.0f} MiB at the peak.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, quality, memory)}
    for name in sys.argv[1:] or parts:
        parts[name]()
