tokengraft add-tokens HuggingFaceTB/SmolLM2-135M-Instruct -o grown --special --token '<tool>' --token '</tool>'
tokengraft generate grown --chat --prompt "What is the capital of France?"

tokengraft adapt HuggingFaceTB/SmolLM2-135M-Instruct --corpus greek.txt --count 2000 --minutes 20 -o greek
