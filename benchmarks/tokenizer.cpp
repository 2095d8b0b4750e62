// usage: bench_tokenizer MODEL TEXTS_JSONL THREADS
// Times one encode_batch with a tokenizer that has seen no text, and prints JSON.

#include <chrono>
#include <iostream>

#include "tokengraft/io/json_lines.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tg = tokengraft;

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const auto checkpoint = tg::Checkpoint::open(argv[1], {.weights = false});
  const auto texts = tg::read_text_lines(argv[2]);

  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  const auto tokenizer = tg::load_tokenizer(checkpoint);
  const double load = elapsed();
  const auto batch = tokenizer.encode_batch(texts, {}, std::stoi(argv[3]));
  const double encode = elapsed() - load;

  std::int64_t checksum = 0;
  for (const auto& ids : batch) {
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) checksum += (i + 1) * ids[i];
  }
  std::cout << tg::dump_json({{"load", load}, {"encode", encode}, {"checksum", checksum}}) << '\n';
}
