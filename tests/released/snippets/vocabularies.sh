tokengraft extend HuggingFaceTB/SmolLM2-135M-Instruct --corpus greek.txt --count 2000 --script Greek -o extended
tokengraft prune google-bert/bert-base-cased --corpus english.txt --size 8000 -o pruned
tokengraft transplant HuggingFaceTB/SmolLM2-135M-Instruct --donor openai-community/gpt2 --init omp -o grafted
