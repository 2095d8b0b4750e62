// Gives a model a new end token, trains its rows beside LoRA in a loop of your own, saves the adapter and merges it.
//   example_fine_tune MODEL DATA OUT
// DATA is anything that `train` reads, such as lines of {"prompt", "completion"}.

#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/add_tokens.h"
#include "tokengraft/train/adamw.h"
#include "tokengraft/train/merge.h"
#include "tokengraft/train/training_data.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc != 4) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL DATA OUT");
  const std::filesystem::path folder = argv[3];

  // The grown model need not be saved: the adapter carries the new token and its rows.
  const auto base = tg::Checkpoint::open(argv[1]);
  const auto edit = tg::add_tokens(base, {}, {.roles = {{"eos", "<|done|>"}}});
  const auto grown = tg::apply(edit, base);

  const auto model = tg::load_model(grown);
  const auto adapter = tg::attach(model, {.rows = edit.new_ids(), .lora = tg::Lora{.rank = 8}});
  const tg::TrainingData data(argv[2], grown, model->config());
  tg::AdamW optimizer(*adapter, {.learning_rate = 2e-3});
  for (std::int64_t epoch = 0; epoch < 20; ++epoch) {
    double total = 0;
    for (const auto sequence : data.order(epoch)) {
      optimizer.zero_grad();
      const auto loss = tg::loss(model, data.batch(std::vector{sequence}));
      loss.backward();
      optimizer.step();
      total += loss.item<double>();
    }
    std::cout << "epoch " << epoch + 1 << ": " << total / static_cast<double>(data.size()) << '\n';
  }

  const auto files = tg::AdapterFiles::of(*adapter, grown);
  tg::save(files, folder / "adapter");
  tg::merge(base, files, folder / "merged");
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
