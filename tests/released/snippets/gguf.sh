tokengraft convert HuggingFaceTB/SmolLM2-135M-Instruct -o smol.gguf --dtype f16
llama-completion -m smol.gguf -p "The capital of France is" -n 8 -no-cnv
