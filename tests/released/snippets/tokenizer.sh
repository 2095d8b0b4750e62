tokengraft tokenize openai-community/gpt2 --text "Hello wörld" --spans
