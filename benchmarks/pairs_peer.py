"""sentence-transformers' side of bench_pairs.py: one epoch of its trainer, with PEFT's LoRA. It prints JSON.

usage: pairs_peer.py MODEL PAIRS RANK DROPOUT
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from datasets import Dataset  # type: ignore[import-untyped]
from peft import LoraConfig, inject_adapter_in_model
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import TrainerCallback


class Clock(TrainerCallback):  # type: ignore[misc]
    start = end = 0.0

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.end = time.perf_counter()


def main(folder: str, pairs: Path, rank: int, dropout: float) -> None:
    config = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    model = SentenceTransformer(folder, device="cpu", config_kwargs=config)
    layers = model[0].auto_model
    lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=r"encoder\..*\.(query|key|value|dense)")
    inject_adapter_in_model(lora, layers)
    masks = []
    model[0].register_forward_pre_hook(lambda _, given: masks.append(given[0]["attention_mask"]))
    data = Dataset.from_list([json.loads(line) for line in pairs.read_text("utf-8").splitlines()])
    clock = Clock()
    with tempfile.TemporaryDirectory() as scratch:
        settings = SentenceTransformerTrainingArguments(
            scratch,
            num_train_epochs=1,
            per_device_train_batch_size=32,
            learning_rate=5e-4,
            use_cpu=True,
            save_strategy="no",
            report_to="none",
        )
        loss = MultipleNegativesRankingLoss(model)
        SentenceTransformerTrainer(model, settings, data, loss=loss, callbacks=[clock]).train()
    padding = 1 - sum(int(mask.sum()) for mask in masks) / sum(mask.numel() for mask in masks)
    trained = sum(tensor.numel() for tensor in model.parameters() if tensor.requires_grad)
    print("\n" + json.dumps({"seconds": clock.end - clock.start, "padding": padding, "trained_values": trained}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
