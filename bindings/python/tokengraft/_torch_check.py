"""LibTorch has no stable ABI, so the extension may be loaded only beside the release that it was built with."""

import torch

from ._build import TORCH

if torch.__version__.partition("+")[0] != TORCH.partition("+")[0]:
    raise ImportError(
        f"This tokengraft was built with torch {TORCH}, but torch {torch.__version__} is installed. "
        "Install that torch, or build tokengraft again from its source: "
        "pip install scikit-build-core && pip install --no-build-isolation --no-cache-dir --no-deps --force-reinstall ."
    )
