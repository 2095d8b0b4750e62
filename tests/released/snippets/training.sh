tokengraft add-tokens HuggingFaceTB/SmolLM2-135M-Instruct --role "eos=<|done|>" -o grown
tokengraft train grown --data answers.jsonl --rows new --rows-lr 0.01 --lora-rank 8 --steps 30 -o adapter
tokengraft generate grown --adapter adapter --prompt "The capital of Italy is" --temp 0
tokengraft merge grown --adapter adapter -o tuned

torchrun --nproc-per-node 2 -m tokengraft train MODEL --data chats.jsonl --lora-rank 16 --save-every 100 -o run
