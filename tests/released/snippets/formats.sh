tokengraft inspect snapshot.pt
tokengraft slice MODEL model.norm.weight --start 0 --length 8
tokengraft convert MODEL -o folder --dtype bf16    # a model folder
tokengraft convert MODEL -o pickled --format pt    # the same, with one pytorch_model.bin
tokengraft convert any.pt -o flat.safetensors      # one file, as for the endings .pt, .pth and .bin

tokengraft generate ckpt.bin --vocab vocab.json --prompt "Once upon a time"
tokengraft convert ckpt.bin --vocab vocab.json -o llama
