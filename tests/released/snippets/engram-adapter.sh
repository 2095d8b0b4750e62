tokengraft train MODEL --data domain.txt --engram-layers 15 -o memory
tokengraft generate MODEL --adapter memory --low-mem --prompt "..."
