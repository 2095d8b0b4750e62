"""moth in low-memory mode: what stays resident, the time to load, and the cost of the lookup. Needs 7 GB of disk."""

import ctypes
import json
import math
import mmap
import os
import statistics
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy

from measure import BIN, DATA, TOKENGRAFT, Command, print_table, run
from moth_shapes import ROWS_PER_HEAD, VOCABULARY, weight_shapes

LAYER = 1
TABLE = f"blocks.{LAYER}.engram.table.weight"
STEPS = 64
LOADS = 7


@dataclass
class Export:
    folder: Path
    table: range
    """Its bytes in the file."""

    @property
    def file(self) -> Path:
        return self.folder / "model.safetensors"

    def evict(self) -> None:
        with self.file.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if self.resident_share() > 0:
            raise RuntimeError(f"{self.file} stays in the page cache. Keep the benchmarks' data on a disk.")

    def resident_share(self) -> float:
        """Of the table's pages in the page cache, so what the kernel has read ahead counts too."""
        view = numpy.memmap(self.file, mode="r")
        pages = numpy.zeros(math.ceil(view.size / mmap.PAGESIZE), numpy.uint8)
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.mincore(view.ctypes, ctypes.c_size_t(view.size), pages.ctypes):
            raise OSError(ctypes.get_errno(), "mincore failed")
        return float((pages[self.table.start // mmap.PAGESIZE : self.table.stop // mmap.PAGESIZE] & 1).mean())


def write_export(folder: Path, rows_per_head: int) -> Export:
    """Streams a bf16 export. Its weights repeat one block of random values."""
    header = {"cid_map": {"dtype": "I64", "shape": [VOCABULARY], "data_offsets": [0, 8 * VOCABULARY]}}
    spans, end = {}, 8 * VOCABULARY
    for name, shape in sorted(weight_shapes([LAYER], rows_per_head).items()):
        spans[name] = range(end, end + 2 * math.prod(shape))
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, spans[name].stop]}
        end = spans[name].stop
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    start = 8 + len(text)
    export = Export(folder, range(start + spans[TABLE].start, start + spans[TABLE].stop))

    values = numpy.random.default_rng(0).standard_normal((1 << 23) + 1, numpy.float32) * 0.02
    block = values.view(numpy.uint16)[1::2].tobytes()
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"engram_layers": [LAYER], "engram_rows_per_head": rows_per_head}))
    with export.file.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text + numpy.arange(VOCABULARY, dtype="<i8").tobytes())
        while left := start + end - file.tell():
            file.write(block[:left])
    return export


def size_of(export: Export) -> str:
    return f"{len(export.table) / 2**20:.0f} MiB"


def measure_residence(small: Export, large: Export) -> None:
    rows = []
    for export, flags in ((small, []), (small, ["--low-mem"]), (large, ["--low-mem"])):
        export.evict()
        # Sampled ids seldom repeat, so nearly every step reads new rows.
        command: Command = [TOKENGRAFT, "generate", export.folder, "--ids", "1,2,3,4", "--steps", STEPS, "--temp", 1]
        done = run([*command, "--json", *flags])
        assert len(json.loads(done.stdout)["ids"]) == STEPS
        share = f"{100 * export.resident_share():.2f}%"
        rows.append([size_of(export), "low-memory" if flags else "ordinary", share, f"{done.peak_mib:.0f}"])
    print_table(f"After {STEPS} tokens from a cold page cache", ["Table", "Load", "Table resident", "Peak MiB"], rows)


def measure_loads(exports: list[Export]) -> None:
    times: dict[str, list[float]] = {size_of(export): [] for export in exports}
    for _ in range(LOADS):  # In turn, so that drift hits both alike.
        for export in exports:
            export.evict()
            times[size_of(export)].append(1000 * json.loads(run([BIN / "bench_moth", export.folder]).stdout)["load"])
    print_table(
        "A low-memory load from a cold page cache",
        ["Table", "Median, ms", "Range, ms"],
        ([size, f"{statistics.median(ms):.1f}", f"{min(ms):.1f} to {max(ms):.1f}"] for size, ms in times.items()),
    )


def measure_lookup(export: Export) -> None:
    passes = json.loads(run([BIN / "bench_moth", export.folder, "--passes"]).stdout)["passes"]
    print_table(
        "A warm forward pass",
        ["Tokens", "Pass, ms", "Hashing and gathering, ms", "Share"],
        (
            [p["tokens"], f"{1000 * p['pass']:.1f}", f"{1000 * p['gather']:.3f}", f"{p['gather'] / p['pass']:.2%}"]
            for p in passes
        ),
    )


def main() -> None:
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        small = write_export(Path(scratch, "small"), ROWS_PER_HEAD)
        large = write_export(Path(scratch, "large"), 10 * ROWS_PER_HEAD)
        measure_residence(small, large)
        measure_loads([small, large])
        measure_lookup(small)


if __name__ == "__main__":
    main()
