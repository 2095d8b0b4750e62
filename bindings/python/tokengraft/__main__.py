"""The command line, alone or as one of torchrun's processes."""

import os
import signal
import sys

import torch
import torch.distributed as dist

from . import _core


def join_group(device_name: str) -> str:
    """Joins the processes that torchrun started. On GPUs, each takes the one of its local rank."""
    device = torch.device({"auto": "cuda" if torch.cuda.is_available() else "cpu"}.get(device_name, device_name))
    backends = "cpu:gloo"  # For what stays on the host.
    if device.type != "cpu":
        torch.accelerator.set_device_index(device if device.index is not None else int(os.environ["LOCAL_RANK"]))
        backends += f",{device.type}:{dist.get_default_backend_for_device(device)}"
    dist.init_process_group(backends)
    return str(dist.group.WORLD.group_name)


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    launched = dist.is_available() and dist.is_torchelastic_launched() and int(os.environ["WORLD_SIZE"]) > 1
    code = _core.run_program([os.fsencode(word) for word in sys.argv[1:]], join_group if launched else None)
    if launched and dist.is_initialized():
        dist.destroy_process_group()
    return code


if __name__ == "__main__":
    sys.exit(main())
