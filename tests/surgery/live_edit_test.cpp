#include <ATen/ATen.h>
#include <catch2/generators/catch_generators.hpp>

#include "tokengraft/surgery/add_tokens.h"
#include "tokengraft/surgery/resize.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tg = tokengraft;
namespace nn = torch::nn;

TEST_CASE("an edit in memory gives the rows that the same edit saves") {
  const auto base = tg::Checkpoint::open(tg::testing::data_path("llopa/untied/model"));
  const auto edit = tg::add_tokens(base, {"<a>", "<b>"}, {.init = {.epsilon = 1, .seed = 3}, .multiple_of = 8});
  const auto saved = tg::apply(edit, base);

  const auto width = base.tensor("lm_head.weight").shape()[1];
  nn::Embedding input(400, width);
  nn::Linear head(nn::LinearOptions(width, 400).bias(false));
  input->weight.set_data(base.tensor("model.embed_tokens.weight").load());
  head->weight.set_data(base.tensor("lm_head.weight").load());
  tg::apply(edit, input, head);

  CHECK(edit.new_ids() == std::vector<std::int64_t>{400, 401});
  CHECK(input->options.num_embeddings() == 408);
  CHECK(head->options.out_features() == 408);
  CHECK(at::equal(input->weight, saved.tensor("model.embed_tokens.weight").load()));
  CHECK(at::equal(head->weight, saved.tensor("lm_head.weight").load()));
}

TEST_CASE("a live tie survives an edit, however it was made, and the model trains on") {
  const bool same_tensor = GENERATE(true, false);
  nn::Embedding input(10, 4);
  nn::Linear head(4, 10);
  if (same_tensor) {
    head->weight = input->weight;
  } else {
    head->weight.set_data(input->weight);
  }
  const auto old_bias = head->bias.detach().clone();
  const auto old_loss = head(input(at::arange(10))).sum();  // Its graph outlives the edit.
  old_loss.backward();

  tg::apply(tg::resize(tg::Vocabulary{.rows = 10}, {.rows = 13}), input, head);
  CHECK(head->weight.data_ptr() == input->weight.data_ptr());
  CHECK(input->parameters().front().size(0) == 13);
  CHECK(at::equal(head->bias.slice(0, 0, 10), old_bias));
  CHECK(at::allclose(head->bias.slice(0, 10), old_bias.mean().expand({3}), 1e-5, 1e-7));

  head(input(at::arange(13))).square().sum().backward();
  CHECK(input->weight.grad()[12].abs().sum().item<float>() > 0);
}

TEST_CASE("a live edit that fails changes no tensor") {
  nn::Embedding input(10, 4);
  const auto edit = tg::resize(tg::Vocabulary{.rows = 10}, {.rows = 12});
  CHECK_FAILS(tg::apply(edit, input, nn::Linear(4, 11)), "planned for 10 rows");
  const nn::Linear head(4, 10);
  head->weight.detach()[7][0] = std::numeric_limits<float>::infinity();
  CHECK_FAILS(tg::apply(edit, input, head), "'head': Row 7 holds NaN or infinity");
  CHECK(input->weight.size(0) == 10);
}

TEST_CASE("a plan of one's own that moves ids moves rows, config ids and the record of new ids") {
  auto base = tg::Checkpoint::open(tg::testing::data_path("llopa/tied/model"));
  tg::record_new_ids(base, {1, 5});
  auto edit = tg::resize(base, {});
  std::swap(edit.kept[1], edit.kept[7]);
  CHECK_FAILS(tg::apply(edit, base), "would not be sound");  // The tokenizer does not follow.
  std::erase_if(base.files, [](const auto& file) { return file.first.starts_with("tokenizer"); });
  edit.planned_for.reset();
  const auto moved = tg::apply(edit, base);

  const auto row = [](const tg::Checkpoint& model, int id) {
    return model.tensor("model.embed_tokens.weight").rows(id, 1).load();
  };
  CHECK(at::equal(row(moved, 7), row(base, 1)));
  CHECK(moved.config()["eos_token_id"] == 7);
  CHECK(moved.config("generation_config.json")["eos_token_id"] == 7);
  CHECK(moved.config("id_map.json")["old_to_new"][1] == 7);
  CHECK(tg::recorded_new_ids(moved) == std::vector<std::int64_t>{5, 7});
  edit.kept[0] = 400;
  CHECK_FAILS(tg::apply(edit, base), "keeps row 400");
}
