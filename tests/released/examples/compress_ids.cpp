// Prints Engram's id map for a model's tokenizer: "The", " the" and " THÉ" get one id.
//
//     example_compress_ids HuggingFaceTB/SmolLM2-135M-Instruct

#include <iostream>

#include "tokengraft/core/compressed_ids.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc != 2) tg::fail(tg::ErrorKind::usage, "Usage: example_compress_ids MODEL");
  const auto tokenizer = tg::load_tokenizer(tg::Checkpoint::open(argv[1], {.weights = false}));
  std::cout << tg::dump_json(tg::compress_ids(tokenizer)) << '\n';
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
