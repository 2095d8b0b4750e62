"""Residual k-means with FAISS's defaults, for bench_codes.py. Prints its seconds, and the error after each level.

usage: codes_peer.py VECTORS.npy LEVELS SIZE
"""

import json
import sys
import time

import faiss
import numpy as np


def main(file: str, levels: int, size: int) -> None:
    left = np.load(file)
    variance = left.var(0, dtype=np.float64).sum() * len(left)
    seconds, errors, columns = 0.0, [], []
    for _ in range(levels):
        start = time.perf_counter()
        clusters = faiss.Kmeans(left.shape[1], size)
        clusters.train(left)
        distances, nearest = clusters.assign(left)
        left -= clusters.centroids[nearest]
        seconds += time.perf_counter() - start
        errors.append(distances.sum(dtype=np.float64) / variance)
        columns.append(nearest)
    collisions = len(left) - len(np.unique(np.stack(columns, 1), axis=0))
    print(json.dumps({"seconds": seconds, "errors": errors, "collisions": collisions}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
