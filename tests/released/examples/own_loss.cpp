// Trains LoRA on cross-entropy plus KL to the unadapted model, which keeps it near what it was.
//
//   example_own_loss MODEL DATA OUT

#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/train/adapter_files.h"
#include "tokengraft/train/trainer.h"

namespace tg = tokengraft;

/// A term gives its sum over the batch; the Trainer divides by the step's labels. tg::kl_term is this one.
at::Tensor distance_from_base(const tg::Pass& student) {
  const auto teacher = student.without_adapter();  // The same loaded model, so no second copy.
  return tg::kl_divergence(student, teacher, tg::Reduction::sum);
}

int main(int argc, char** argv) try {
  if (argc != 4) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL DATA OUT");
  const auto base = tg::Checkpoint::open(argv[1]);
  const auto model = tg::load_model(base);
  const auto adapter = tg::attach(model, {.lora = tg::Lora{.rank = 8}});
  const tg::TrainingData data(argv[2], base, model->config(), {.seq_len = 128});

  tg::Trainer trainer(adapter, data, {.steps = 20, .batch_size = 1, .learning_rate = 2e-3},
                      {tg::cross_entropy_term(), {.name = "kl", .sum = distance_from_base, .weight = 0.5}});
  while (!trainer.done()) {
    const auto step = trainer.step();
    std::cout << "step " << step.step << ": KL " << step.terms.at("kl") << ", cross-entropy "
              << step.terms.at("cross_entropy") << '\n';
  }
  tg::save(tg::AdapterFiles::of(*adapter, base), argv[3]);
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
