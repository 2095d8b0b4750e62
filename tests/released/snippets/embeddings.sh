tokengraft embeddings stats MODEL                         # norms and spread
tokengraft embeddings stats MODEL -o moments.safetensors  # also `mean` and `covariance`, in F64
tokengraft embeddings neighbors MODEL --token ' Paris' -k 5

tokengraft embeddings export MODEL -o table.tsv --format tsv
tokengraft embeddings export MODEL -o two.npy --format npy --token ' cat' --token ' dog'

tokengraft embeddings export MODEL -o run        # run/embeddings.pt, run/backbone.json
tokengraft specials init MODEL -o run --count 4  # run/llopa_specials.pt
tokengraft embeddings import --from run -o restored
