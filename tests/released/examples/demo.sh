#!/usr/bin/env bash
# Adds three tokens to a small published model, and checks the result with transformers.
#   demo.sh OUT
set -euo pipefail
model=HuggingFaceTB/SmolLM2-135M-Instruct
out=$1

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

show tokengraft add-tokens "$model" -o "$out" --force --special --token '<tool>' --token '</tool>' --token '<think>'
show tokengraft diff "$model" "$out" || (($? == 1))
show tokengraft embeddings neighbors "$out" --token '<tool>' -k 4

printf '\nIn transformers:\n'
python - "$out" <<'PYTHON'
import sys

import transformers

transformers.logging.disable_progress_bar()
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
print("table:", list(model.get_input_embeddings().weight.shape))
print("tokens:", tokenizer.tokenize("<tool>search</tool>"))
prompt = tokenizer("The capital of France is", return_tensors="pt")
print("it still writes:", tokenizer.decode(model.generate(**prompt, max_new_tokens=8, do_sample=False)[0]))
PYTHON
