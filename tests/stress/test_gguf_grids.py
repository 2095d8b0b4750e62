"""The GGUF types whose weights are points of a grid, which llama-quantize takes many seconds to set up."""

import gguf
import numpy as np
import pytest

from gguf_edits import write_gguf
from test_gguf_running import assert_has_llama_cpps_values, assert_runs_as_its_widened_folder, quantiser


@pytest.mark.parametrize("mix", ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_m", "iq3_xxs", "iq3_s"])
def test_it_runs_with_the_values_that_llama_cpp_reads(tmp_path, mix):
    quantise = quantiser(tmp_path)
    matrices = [tensor.name for tensor in gguf.GGUFReader(tmp_path / "plain.gguf").tensors if len(tensor.shape) == 2]
    sums = {f"{name}.in_sum2": np.ones((1, 256), np.float32) for name in matrices}
    counts = {f"{name}.counts": np.ones((1, 1), np.float32) for name in matrices}
    keys = {"imatrix.datasets": ["none"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 1}
    file = quantise(mix, "--imatrix", write_gguf(tmp_path / "importance.gguf", "imatrix", keys, sums | counts))
    assert_has_llama_cpps_values(assert_runs_as_its_widened_folder(file, tmp_path / "folder"), file, tmp_path)
