"""What people embed with today, for bench_embed.py. Each takes texts of like length together.

usage: embed_peer.py sentence-transformers|onnxruntime|openvino MODEL ITS_FILE LINES OUT.npy
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BATCH = 32
Inputs = dict[str, NDArray[np.int64]]


def batches(model: Path, texts: list[str], size: int) -> Iterator[tuple[NDArray[np.int64], Inputs]]:
    """The places of each batch's texts, and its inputs."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    documents = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order = np.argsort([len(ids) for ids in documents])
    for first in range(0, len(texts), size):
        rows = order[first : first + size]
        longest = len(documents[rows[-1]])
        ids = np.array([documents[row] + [0] * (longest - len(documents[row])) for row in rows])
        yield rows, {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": 0 * ids}


def pooled(states: NDArray[np.float32], inputs: Inputs) -> NDArray[np.float32]:
    sums = (inputs["attention_mask"][:, None].astype(np.float32) @ states)[:, 0]
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def by_sentence_transformers(model: Path, _: str, texts: list[str], vectors: NDArray[np.float32]) -> None:
    from sentence_transformers import SentenceTransformer

    vectors[:] = SentenceTransformer(str(model), device="cpu").encode(texts, batch_size=BATCH)


def by_onnx_runtime(model: Path, file: str, texts: list[str], vectors: NDArray[np.float32]) -> None:
    import onnxruntime  # type: ignore[import-untyped]

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(file, settings)
    for rows, inputs in batches(model, texts, BATCH):
        vectors[rows] = pooled(session.run(None, inputs)[0], inputs)


def by_openvino(model: Path, file: str, texts: list[str], vectors: NDArray[np.float32]) -> None:
    """Set for throughput, it runs a batch on each core."""
    import openvino  # type: ignore[import-not-found]

    def keep(request: Any, batch: tuple[NDArray[np.int64], Inputs]) -> None:
        vectors[batch[0]] = pooled(request.get_output_tensor(0).data, batch[1])

    queue = openvino.AsyncInferQueue(openvino.compile_model(file, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))
    queue.set_callback(keep)
    for batch in batches(model, texts, BATCH):
        queue.start_async(batch[1], batch)
    queue.wait_all()


PEERS = {"sentence-transformers": by_sentence_transformers, "onnxruntime": by_onnx_runtime, "openvino": by_openvino}

if __name__ == "__main__":
    peer, source, own_file, lines, out = sys.argv[1:]
    given = Path(lines).read_text("utf-8").splitlines()
    made = np.empty((len(given), 384), np.float32)
    PEERS[peer](Path(source), own_file, given, made)
    np.save(out, made)
