// Ranks texts by their likeness to a query.
//   example_embed_texts MODEL QUERY TEXT...

#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/train/embedder.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc < 4) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL QUERY TEXT...");

  const tg::Embedder embedder(tg::Checkpoint::open(argv[1]), {.normalize = true});
  const std::vector<std::string> texts(argv + 2, argv + argc);
  const at::Tensor vectors = embedder.embed(texts).vectors;

  const auto [cosines, order] = vectors.slice(0, 1).mv(vectors[0]).sort(0, /*descending=*/true);
  for (std::int64_t i = 0; i < order.size(0); ++i)
    std::cout << cosines[i].item<float>() << '\t' << texts[1 + order[i].item<std::int64_t>()] << '\n';
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
