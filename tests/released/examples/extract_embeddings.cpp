// Reads one token's row without loading the model, lists its neighbours, and writes the table for NumPy.
//   example_extract_embeddings MODEL TOKEN OUT.npy

#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/embedding_table.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc != 4) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL TOKEN OUT.npy");

  const auto table = tg::EmbeddingTable::of(tg::Checkpoint::open(argv[1]));
  const auto id = table.vocabulary.id_of(argv[2]);
  const at::Tensor row = table.values.rows(id, 1).load();
  std::cout << "row " << id << " has norm " << row.to(at::kFloat).norm().item<float>() << '\n';

  for (const auto& neighbor : tg::nearest_tokens(table, id, 5))
    std::cout << neighbor.cosine << '\t' << neighbor.token << '\n';
  tg::export_embeddings(table, argv[3], {.format = "npy"});
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
