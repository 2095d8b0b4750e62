// Trains an Engram memory on a text in a loop of your own, saves it, and scores the text with its table mapped.
//   example_engram_adapter MODEL TEXT OUT

#include "tokengraft/train/engram_adapter.h"

#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/train/adamw.h"
#include "tokengraft/train/evaluate.h"
#include "tokengraft/train/open_model.h"
#include "tokengraft/train/training_data.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc != 4) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL TEXT OUT");
  const auto base = tg::Checkpoint::open(argv[1]);
  const auto model = tg::load_model(base);
  const auto score = [&](const tg::Decoder& of) {
    tg::ExampleReader text(argv[2], base, of.config().vocab_size);
    return tg::evaluate(of, text).loss();
  };
  std::cout << "before training: " << score(*model) << '\n';

  const auto adapter = tg::attach(model, {.engrams = tg::make_engrams(base, *model, {.layers = {1}})});
  tg::AdamW optimizer(*adapter, {.engram_learning_rate = 2e-3});

  const tg::TrainingData data(argv[2], base, model->config(), {.seq_len = 128});
  for (std::int64_t step = 0; step < 30; ++step) {
    optimizer.zero_grad();
    tg::loss(model, data.batch(std::vector{step % data.size()})).backward();
    optimizer.step();
  }
  std::cout << "after training: " << score(*model) << '\n';

  tg::save(tg::AdapterFiles::of(*adapter, base), argv[3]);
  const auto served = tg::open_model(base, tg::AdapterFiles::open(argv[3]), {.low_memory = true});
  std::cout << "with the saved table mapped: " << score(*served.model) << '\n';
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
