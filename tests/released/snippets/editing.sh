tokengraft add-tokens HuggingFaceTB/SmolLM2-135M-Instruct -o grown --special --token '<tool>' --token '</tool>'
tokengraft add-tokens grown -o grown2 --tokens-file words.txt --single-word
tokengraft resize grown -o padded --multiple-of 64
