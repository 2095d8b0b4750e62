"""Sentence embeddings: speed beside its peers, and what `prune` and `adapt` cost."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from corpora import english_kinds, translations
from held_out import split
from measure import DATA, ROOT, TOKENGRAFT, Command, model_folder, print_table, python_with, run, side_by_side

SMALL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FOLDER = DATA / "embed"


def written(name: str, lines: Iterable[str]) -> Path:
    (FOLDER / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return FOLDER / name


def unit_vectors(model: Path, lines: Path) -> NDArray[np.float32]:
    run([TOKENGRAFT, "embed", model, "--data", lines, "--normalize", "-o", FOLDER / "vectors.npy", "--force"])
    return np.asarray(np.load(FOLDER / "vectors.npy"))


def found(queries: NDArray[np.float32], targets: NDArray[np.float32]) -> float:
    """The share of queries whose nearest target is their own."""
    return float(np.mean((queries @ targets.T).argmax(1) == np.arange(len(queries))))


def speed() -> None:
    model = model_folder(SMALL)
    onnx, onnx_int8 = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx") for name in ("model", "model_quantized")
    )
    # Without its telemetry package, OpenVINO reports to no one.
    python = python_with("int8-peers", ["install", "openvino", "nncf"], ["uninstall", "-y", "openvino-telemetry"])
    peer: Command = [python, ROOT / "benchmarks/embed_peer.py"]
    if not (FOLDER / "int8.xml").exists():
        samples = written("calibration.txt", (pair[1] for pair in translations()[:300]))
        run([python, ROOT / "benchmarks/embed_quantize.py", model, onnx, samples, FOLDER / "int8.xml"])
    texts = [line for line in english_kinds()[0].splitlines() if line.strip()][:5000]

    def programs(lines: Path) -> dict[str, Command]:
        ours: Command = [TOKENGRAFT, "embed", model, "--data", lines, "--force", "--dtype"]
        commands: dict[str, Command] = {
            "tokengraft, f32": [*ours, "f32", "-o"],
            "tokengraft, int8": [*ours, "int8", "-o"],
            "sentence-transformers, f32": [*peer, "sentence-transformers", model, model, lines],
            "ONNX Runtime, f32": [*peer, "onnxruntime", model, onnx, lines],
            "ONNX Runtime, int8": [*peer, "onnxruntime", model, onnx_int8, lines],
            "OpenVINO, int8": [*peer, "openvino", model, FOLDER / "int8.xml", lines],
        }
        return {name: [*command, FOLDER / f"{i}.npy"] for i, (name, command) in enumerate(commands.items())}

    first = side_by_side(programs(written("one.txt", texts[:1])))
    whole = side_by_side(programs(written("many.txt", texts)))
    vectors = [np.load(FOLDER / f"{i}.npy") for i in range(len(whole))]
    print_table(
        "all-MiniLM-L6-v2 on 5,000 sentences",
        ["", "First vector, s", "All, s", "Sentences/s after the first", "Peak MiB", "Cosine to f32", "Least"],
        (
            [
                name,
                f"{first[name].seconds:.2f}",
                f"{done.seconds:.1f}",
                f"{len(texts) / (done.seconds - first[name].seconds):.0f}",
                f"{done.peak_mib:.0f}",
                *(f"{of((made * vectors[0]).sum(1)):.5f}" for of in (np.mean, np.min)),
            ]
            for (name, done), made in zip(whole.items(), vectors, strict=True)
        ),
    )


def prune() -> None:
    pairs = translations()
    sides = [written(f"side-{side}.txt", (pair[side] for pair in pairs[-1000:])) for side in (0, 1)]
    corpus = written("both.txt", (text for pair in pairs[:-1000] for text in pair))
    source, out = model_folder(MULTILINGUAL), FOLDER / "pruned"
    run([TOKENGRAFT, "prune", source, "--corpus", corpus, "--script", "Latin", "-o", out, "--force"])
    before, after = ([unit_vectors(model, side) for side in sides] for model in (source, out))
    print_table(
        "The multilingual MiniLM pruned to English and German: 1,000 held-out pairs",
        ["", "Weights, MB", "Translations found", "Mean cosine to the source"],
        (
            [
                name,
                f"{(model / 'model.safetensors').stat().st_size / 1e6:.0f}",
                f"{(found(german, english) + found(english, german)) / 2:.2%}",
                f"{np.mean([(german * before[0]).sum(1), (english * before[1]).sum(1)]):.4f}",
            ]
            for name, model, (german, english) in (("The source", source, before), ("Pruned", out, after))
        ),
    )


def adapt() -> None:
    corpus, held_out = split("finnish", FOLDER, 60_000)
    held_out = written("judged.txt", dict.fromkeys(filter(str.strip, held_out.read_text("utf-8").splitlines())))
    english = written("english.txt", (pair[1] for pair in translations()[-500:]))
    source, out = model_folder(SMALL), FOLDER / "adapted"
    rows = []
    for budget in ("--steps 2200", "--steps 1100", "--steps 1100 --count 2000", "--minutes 3"):
        flags: Command = ["--corpus", corpus, "--eval-data", held_out, *budget.split()]
        result = json.loads(run([TOKENGRAFT, "adapt", source, *flags, "-o", out, "--force", "--json"]).stdout)
        rows.append(
            [
                budget,
                len(result["added"]),
                f"{1 - result['after']['tokens'] / result['before']['tokens']:.0%}",
                f"{result['untrained']['cosine']:.3f} to {result['after']['cosine']:.3f}",
                f"{found(unit_vectors(out, held_out), unit_vectors(source, held_out)):.1%}",
                f"{(unit_vectors(out, english) * unit_vectors(source, english)).sum(1).mean():.3f}",
                result["steps"],
            ]
        )
    print_table(
        "all-MiniLM-L6-v2 adapted to Finnish",
        ["Budget", "New tokens", "Saved", "Cosine", "Lines nearest their own old vector", "English cosine", "Steps"],
        rows,
    )


def main() -> None:
    parts = {part.__name__: part for part in (speed, prune, adapt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts), help="default: all")
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
