// Trains specials and LoRA for LLoPA on conversations, and writes an LLoPA folder.
//   example_llopa_specials MODEL K CHATS.jsonl OUT

#include <cstdlib>
#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/train/adapter_files.h"
#include "tokengraft/train/trainer.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc != 5) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL K CHATS.jsonl OUT");
  const auto base = tg::Checkpoint::open(argv[1]);
  const auto model = tg::load_model(base);
  const tg::LlopaOptions llopa{.lower_k = std::atoi(argv[2]), .specials = tg::draw_specials(base, 4)};
  const auto adapter = tg::attach(model, {.lora = tg::Lora{.rank = 8}, .llopa = llopa});

  const tg::TrainingData chats(argv[3], base, model->config());
  tg::Trainer trainer(adapter, chats, {.steps = 20, .batch_size = 1, .learning_rate = 1e-3});
  std::cout << "before training: " << trainer.validate(chats) << '\n';
  while (!trainer.done()) trainer.step();
  std::cout << "after training: " << trainer.validate(chats) << '\n';
  tg::save(tg::AdapterFiles::of(*adapter, base), argv[4]);
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
