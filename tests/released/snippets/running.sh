tokengraft generate HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt "What is the capital of France?"
tokengraft eval HuggingFaceTB/SmolLM2-135M-Instruct --data held-out.txt
tokengraft forward openai-community/gpt2 --ids 464,3290,318 --hidden -o out.safetensors
