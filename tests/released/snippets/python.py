# ruff: noqa: E402, SIM115
import tokengraft as tg

base = tg.Checkpoint.open("HuggingFaceTB/SmolLM2-135M-Instruct")
edit = tg.add_tokens(base, ["<tool>", "</tool>"], special=True)
tg.save(tg.apply(edit, base), "grown")

open("text.txt", "w").write("Let me look. <tool>weather</tool>\n" * 20)
result = tg.train("grown", "text.txt", "run", rows="new", lora_rank=16, steps=2)
tg.merge("grown", "run", "merged", dtype="f32")
tg.run("embeddings neighbors", "merged", token="<tool>", k=5)

from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
edit = tg.add_tokens_in_place(model, tokenizer, ["<tool>", "</tool>"], special=True)
tg.save_embedding_layer(model, "best")
