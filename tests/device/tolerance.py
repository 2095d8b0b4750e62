"""How far a result may lie from the peer's in f32."""

import torch

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def error(ours, exact):
    assert ours.shape == exact.shape
    return ((ours.float() - exact).norm() / exact.norm()).item()


def assert_as_near(ours, exact, narrow, dtype):
    """In bf16, the measure is the peer's own result in bf16, `narrow`."""
    assert error(ours, exact) < (1e-4 if dtype == "f32" else 2 * error(narrow, exact) + 0.004)
