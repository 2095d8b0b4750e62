"""From 100 MB of chats in Parquet to the first step, beside datasets with TRL; and our memory on ten times as much."""

import os
import sys
import tempfile

from held_out import MODEL
from measure import DATA, TOKENGRAFT, Command, model_folder, print_table, python_with, run

PEERS = ["trl==1.20.0", "datasets==5.2.0"]

# The model is tiny, so that the data is what is timed. TRL needs the template's generation blocks.
MAKE = r"""
import pydoc_data.topics, random, sys, pyarrow.parquet, transformers
source, out = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(source)
tokenizer.chat_template = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content }}<|im_end|>{% endgeneration %}{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
tokenizer.save_pretrained(out + "/model")
sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2)
config = transformers.AutoConfig.from_pretrained(source, head_dim=4, **sizes)
transformers.LlamaForCausalLM(config).save_pretrained(out + "/model")
sentences = " ".join(" ".join(pydoc_data.topics.topics.values()).split()).split(". ")
draw, chats, size = random.Random(0), [], 0
while size < 100e6:
    turns = [("user", 1), ("assistant", 4)] * draw.randint(1, 3)
    messages = [{"role": role, "content": ". ".join(draw.choices(sentences, k=k))} for role, k in turns]
    size += sum(len(message["content"].encode()) for message in messages)
    chats.append({"messages": messages})
table = pyarrow.Table.from_pylist(chats)
pyarrow.parquet.write_table(table, out + "/100.parquet")
pyarrow.parquet.write_table(pyarrow.concat_tables([table] * 10), out + "/1000.parquet")
"""
TRL = """
import sys, datasets, trl
model, data, scratch, cores = sys.argv[1:]
chats = datasets.load_dataset("parquet", data_files=data, split="train", cache_dir=scratch)
config = trl.SFTConfig(
    scratch, assistant_only_loss=True, dataset_num_proc=int(cores), max_length=None, use_cpu=True, bf16=False
)
next(iter(trl.SFTTrainer(model, config, train_dataset=chats).get_train_dataloader()))
"""


def main() -> None:
    folder = DATA / "records"
    if not (folder / "1000.parquet").exists():
        run([sys.executable, "-c", MAKE, model_folder(MODEL), folder])
    model, small, large = folder / "model", folder / "100.parquet", folder / "1000.parquet"
    with tempfile.TemporaryDirectory() as scratch:
        flags: Command = ["--lora-rank", 1, "--steps", 1, "--batch-size", 1, "-o", scratch + "/run", "--force"]
        flags = [*flags, "--allow-untrained-tokens"]  # The model is random.
        commands: dict[str, Command] = {
            "tokengraft, 100 MB": [TOKENGRAFT, "train", model, "--data", small, *flags],
            "tokengraft, 1 GB": [TOKENGRAFT, "train", model, "--data", large, *flags],
            "datasets and TRL, 100 MB": [
                python_with("trl", ["install", *PEERS]),
                "-c",
                TRL,
                model,
                small,
                scratch,
                os.cpu_count() or 1,
            ],
        }
        runs = {name: run(command) for name, command in commands.items()}
    rows = [(name, f"{done.seconds:.1f}", f"{done.peak_mib:.0f}") for name, done in runs.items()]
    print_table("Chats in Parquet, to the first step", ["", "Seconds", "Peak MiB"], rows)


if __name__ == "__main__":
    main()
