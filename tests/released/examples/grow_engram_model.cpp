// Gives a moth two new tokens, saves it in bf16, and serves it with its Engram tables left on disk.
//   example_grow_engram_model MODEL OUT PROMPT...
// MODEL is a snapshot or an exported folder, with a tokenizer.json. Each prompt is answered by a line of JSON.

#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/generation.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/add_tokens.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc < 4) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL OUT PROMPT...");

  // embed, head and cid_map grow together. Old tokens keep their compressed ids, so the tables keep their meaning.
  const auto base = tg::Checkpoint::open(argv[1]);
  const auto edit = tg::add_tokens(base, {"<tool>", "</tool>"}, {.special = true});
  tg::convert(tg::apply(edit, base), argv[2], {.dtype = tg::DType::BF16});

  const auto grown = tg::Checkpoint::open(argv[2]);
  const auto tokenizer = tg::load_tokenizer(grown);
  const auto model = tg::load_model(grown, {.low_memory = true});
  for (const char* text : std::span(argv + 3, argv + argc)) {
    const auto prompt = tokenizer.encode(text);
    const auto ids = tg::generate(*model, prompt, {.steps = 16, .sampling = {.temperature = 0}}).ids;
    std::cout << tg::dump_json({{"prompt_ids", prompt}, {"ids", ids}, {"text", tokenizer.decode(ids)}}) << '\n';
  }
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
