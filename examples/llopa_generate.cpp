// Answers a message twice, with the whole model and with a prompt that only the lower K layers read.
//   example_llopa_generate MODEL K MESSAGE

#include <cstdlib>
#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/llopa.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc != 4) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL K MESSAGE");
  const auto base = tg::Checkpoint::open(argv[1]);
  const auto tokenizer = tg::load_tokenizer(base);
  const auto model = tg::load_model(base);
  const auto prompt = tg::mark_prompt(base, tokenizer, argv[3], {.chat = true});

  const auto answer = [&](const char* label) {
    const auto made = tg::generate(*model, prompt.ids,
                                   {.steps = 24,
                                    .sampling = {.temperature = 0},
                                    .end_ids = tg::boundary_ids(base, tokenizer).end_ids,
                                    .parts = prompt.parts});
    std::cout << label << ", " << made.cache_bytes << " bytes of cache: " << tokenizer.decode(made.ids) << '\n';
  };
  answer("whole model");
  tg::install_llopa(*model, std::make_shared<tg::Llopa>(*model, tg::LlopaOptions{.lower_k = std::atoi(argv[2])}));
  answer("LLoPA");
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
