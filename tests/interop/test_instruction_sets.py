import os
import subprocess

import pytest


@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_the_kernels_are_right_with_narrower_instructions_than_this_cpu_has(tg, capability):
    import torch

    if capability == "avx2" and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("AVX2 is this CPU's widest set, or it has none")
    command = [tg.path.with_name("tokengraft_tests"), "[kernels]"]
    done = subprocess.run(command, env=os.environ | {"ATEN_CPU_CAPABILITY": capability}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
