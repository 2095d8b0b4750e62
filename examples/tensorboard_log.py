"""Trains LoRA, and sends each step to TensorBoard. To watch, run `tensorboard --logdir LOGS`.

usage: tensorboard_log.py MODEL DATA HELD_OUT OUT LOGS
"""

import sys

from torch.utils.tensorboard import SummaryWriter

import tokengraft as tg


def main(model: str, data: str, held_out: str, out: str, logs: str) -> None:
    with SummaryWriter(logs, flush_secs=5) as writer:

        def log(report: tg.StepReport) -> None:
            step = report["step"]
            writer.add_scalar("train/loss", report["loss"], step)
            writer.add_scalar("train/learning_rate", report["learning_rate"], step)
            writer.add_scalar("train/gradient_norm", report["gradient_norm"], step)
            if report["eval_loss"] is not None:
                for name, value in {"loss": report["eval_loss"], **report["eval_scores"]}.items():
                    writer.add_scalar(f"eval/{name}", value, step)

        result = tg.train(model, data, out, lora_rank=8, epochs=3, eval_data=held_out, callback=log)
    print(f"Held-out loss {result['first_eval_loss']:.3f} to {result['eval_loss']:.3f} at step {result['best_step']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
