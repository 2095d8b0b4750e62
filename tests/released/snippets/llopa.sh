tokengraft train MODEL --data chats.jsonl --lower-k 22 --lora-rank 16 --specials 4 -o run
tokengraft generate MODEL --adapter run --chat --prompt "..."
tokengraft eval MODEL --adapter run --data held-out.jsonl
