#!/usr/bin/env bash
# Trains token rows, LoRA, Engram and specials together, merges what can be merged, and scores the result.
#   mix_adapters.sh MODEL CHATS.jsonl OUT
set -euo pipefail
model=$1 chats=$2 out=$3

tokengraft add-tokens "$model" --token '<tool>' --special -o "$out/grown"
tokengraft train "$out/grown" --data "$chats" --steps 10 -o "$out/run" \
  --rows new --lora-rank 8 --engram-layers 1 --lower-k 2 --specials 4
tokengraft merge "$out/grown" --adapter "$out/run" --dtype f32 -o "$out/merged"
tokengraft eval "$out/merged" --adapter "$out/merged/adapter" --data "$chats"
