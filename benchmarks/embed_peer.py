"""What people embed with today, for bench_embed.py. Both take 32 texts of like length at a time, in f32.

usage: embed_peer.py sentence-transformers|onnxruntime MODEL LINES OUT.npy
"""

import os
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BATCH = 32


def by_sentence_transformers(model: Path, texts: list[str]) -> NDArray[np.float32]:
    from sentence_transformers import SentenceTransformer

    return np.asarray(SentenceTransformer(str(model), device="cpu").encode(texts, batch_size=BATCH))


def by_onnx_runtime(model: Path, texts: list[str]) -> NDArray[np.float32]:
    """`model` is the file of all-MiniLM-L6-v2, in the folder onnx/ beside its tokenizer."""
    import onnxruntime  # type: ignore[import-untyped]
    from tokenizers import Tokenizer

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, settings)
    tokenizer = Tokenizer.from_file(str(model.parents[1] / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    documents = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    order = np.argsort([len(ids) for ids in documents])
    vectors = np.empty((len(texts), 384), np.float32)
    for first in range(0, len(texts), BATCH):
        rows = order[first : first + BATCH]
        longest = len(documents[rows[-1]])
        ids = np.array([documents[row] + [0] * (longest - len(documents[row])) for row in rows])
        mask = (ids != 0).astype(np.int64)
        (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        vectors[rows] = (mask[:, None].astype(np.float32) @ states)[:, 0]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    peer, source, lines, out = sys.argv[1:]
    embed = by_onnx_runtime if peer == "onnxruntime" else by_sentence_transformers
    np.save(out, embed(Path(source), Path(lines).read_text("utf-8").splitlines()))
