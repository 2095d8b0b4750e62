// Grows a model of your own, trains it in your own loop, saves its embeddings and specials, and restores them into a
// model that has not grown.
//   example_own_training_loop OUT

#include <iostream>

#include <torch/nn/modules/container/parameterlist.h>
#include <torch/optim/adamw.h>
#include <torch/types.h>
#include <torch/utils.h>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/backbone.h"
#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/resize.h"
#include "tokengraft/surgery/specials_file.h"

namespace tg = tokengraft;

/// A stand-in for yours: a table, a head that is tied to it, and two specials for each of three layers.
struct Model : torch::nn::Module {
  Model() {
    head->weight = embed->weight;
    for (int layer = 0; layer < 3; ++layer) specials->append(torch::zeros({2, 16}, torch::requires_grad()));
  }

  at::Tensor forward(const at::Tensor& ids) {
    auto hidden = embed(ids);
    for (const auto& layer : specials->parameters()) hidden = (hidden + layer.mean(0)).tanh();
    return head(hidden);
  }

  torch::nn::Embedding embed = register_module("embed", torch::nn::Embedding(100, 16));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(16, 100));
  torch::nn::ParameterList specials = register_module("specials", torch::nn::ParameterList());
};

int main(int argc, char** argv) try {
  if (argc != 2) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " OUT");
  const std::filesystem::path folder = argv[1];
  torch::manual_seed(0);

  // Grow before making the optimiser, whose state has the parameters' shapes.
  Model model;
  tg::apply(tg::resize(tg::Vocabulary{.rows = 100}, {.rows = 104}), model.embed, model.head);
  tg::init_specials(model.specials->parameters(), model.embed);

  const auto ids = torch::arange(96, 104);
  const auto targets = ids.flip(0);
  const auto loss_of = [&](Model& of) { return at::cross_entropy_loss(of.forward(ids), targets); };
  std::cout << "before training: " << loss_of(model).item<float>() << '\n';

  torch::optim::AdamW optimizer(model.parameters(), 0.05);
  for (int step = 1; step <= 100; ++step) {
    optimizer.zero_grad();
    loss_of(model).backward();
    optimizer.step();
    if (step % 50 != 0) continue;
    tg::save_embeddings(model.embed, model.head, folder, {.write = {.force = true}});
    tg::save_specials(model.specials->parameters(), folder, {.force = true});
    tg::write_backbone(folder, "your-name/your-model");
  }
  std::cout << "after training: " << loss_of(model).item<float>() << '\n';

  Model restored;
  tg::load_embeddings(restored.embed, restored.head, folder);  // Grows it to 104 rows.
  tg::load_specials(restored.specials->parameters(), folder);
  std::cout << "after restoring: " << loss_of(restored).item<float>() << '\n';
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
