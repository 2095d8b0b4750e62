"""The Python package on the device, where the node could build it."""

import pytest
import torch
import torch.distributed as dist

from tolerance import error
from training import IDS, id_lists, load, their_logits

tokengraft = pytest.importorskip("tokengraft")
GPU = torch.cuda.is_available()


def test_tensors_come_back_on_the_device_and_any_stream_serves(tiny):
    model, expected = tokengraft.load_model(tiny("wide"), device="auto"), their_logits(load(tiny("wide")))
    with torch.cuda.stream(torch.cuda.Stream() if GPU else None):
        logits = model.logits(torch.tensor(IDS, device="cuda" if GPU else "cpu"))
        assert logits.is_cuda == GPU and logits.is_contiguous() and error(logits.cpu(), expected) < 0.03


@pytest.mark.skipif(not GPU, reason="only a GPU can be waited for")
def test_a_pass_never_waits_for_the_gpu(tiny):
    model = tokengraft.load_model(tiny("wide"), device="cuda")
    model.attach(lora_rank=8, rows=[5])
    batch = tokengraft.Batch(id_lists(5))
    model.forward(batch).cross_entropy().backward()
    with torch.profiler.profile() as profile:
        model.forward(batch).cross_entropy().backward()
    calls = [event.name for event in profile.events()]
    assert calls.count("aten::_flash_attention_forward") == 2  # One for each layer.
    assert "cudaStreamSynchronize" not in calls and not any("DtoH" in name for name in calls)


@pytest.mark.parametrize("backend", ["nccl", "cpu:gloo,cuda:nccl"] if GPU else ["gloo"])
def test_a_group_of_one_trains_as_a_process_alone(tiny, tmp_path, monkeypatch, backend):
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    examples = [{"input_ids": ids} for ids in id_lists(20)]
    options = dict(lora_rank=2, engram_layers=[1], engram_rows=50, engram_on_host=True, steps=3, seq_len=32)
    options |= dict(device="auto", dtype="f32")
    alone = tokengraft.train(tiny("llama"), examples, tmp_path / "alone", **options)
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        joined = tokengraft.train(tiny("llama"), examples, tmp_path / "joined", **options, group=dist.group.WORLD)
    finally:
        dist.destroy_process_group()
    assert joined["last_loss"] == pytest.approx(alone["last_loss"], rel=1e-5)
