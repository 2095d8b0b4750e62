#include <ATen/ATen.h>

#include "tokengraft/io/pt.h"
#include "tokengraft/surgery/backbone.h"
#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/specials_file.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tg = tokengraft;
namespace nn = torch::nn;
using tg::testing::data_path;
using tg::testing::ScratchFolder;

TEST_CASE("backbone.json holds a name, and is not written for an empty one") {
  const ScratchFolder scratch;
  CHECK(tg::read_backbone(data_path("llopa/tied/best")) == "example-org/tiny-llama-tied");
  CHECK_FALSE(tg::write_backbone(scratch.path(), ""));
  CHECK_FALSE(tg::read_backbone(scratch.path()));
  CHECK(tg::write_backbone(scratch.path(), "org/modèle \"1\""));
  CHECK(tg::read_backbone(scratch.path()) == "org/modèle \"1\"");
  CHECK_FAILS(tg::write_backbone(scratch.path(), "another"), "exists already");
  scratch.write("backbone.json", "{");
  CHECK_FAILS(tg::read_backbone(scratch.path()), "not valid JSON");
}

TEST_CASE("the stored embeddings and specials load into live modules, which grow") {
  const auto expected = tg::open_safetensors(data_path("llopa/tied/expected.safetensors")).tensors;
  nn::Embedding input(400, 16);
  nn::Linear head(nn::LinearOptions(16, 400).bias(false));
  head->weight = input->weight;
  REQUIRE(tg::load_embeddings(input, head, data_path("llopa/tied/best")));
  CHECK(at::equal(head->weight, expected.at("input_embeddings").load().to(at::kFloat)));

  const std::vector specials = {at::zeros({3, 16}).requires_grad_(), at::zeros({3, 16}).requires_grad_()};
  REQUIRE(tg::load_specials(specials, data_path("llopa/tied/best")));
  CHECK(at::equal(specials[0], expected.at("specials.0").load()));
  CHECK(at::equal(specials[1], expected.at("specials.1").load()));
}

TEST_CASE("an untied head that the file lacks keeps its old rows and gets new ones") {
  const ScratchFolder scratch;
  const nn::Embedding grown(12, 4);
  tg::save_embeddings(grown, nn::Linear(4, 12), scratch.path(), {.lm_head = false});
  nn::Embedding input(10, 4);
  const nn::Linear head(4, 10);
  const auto old = head->weight.detach().clone();
  REQUIRE(tg::load_embeddings(input, head, scratch.path()));
  CHECK(at::equal(input->weight, grown->weight));
  CHECK(at::equal(head->weight.slice(0, 0, 10), old));
  CHECK(at::allclose(head->weight[11], old.mean(0), 0, 1e-3));
}

TEST_CASE("a missing file is nothing to load, and one that does not fit changes nothing") {
  const ScratchFolder scratch;
  nn::Embedding input(10, 4);
  nn::Linear tied(4, 10);
  tied->weight = input->weight;
  const auto before = input->weight.detach().clone();
  const std::vector specials = {at::zeros({2, 4}), at::zeros({2, 4})};
  CHECK_FALSE(tg::load_embeddings(input, tied, scratch.path()));
  CHECK_FALSE(tg::load_specials(specials, scratch.path()));

  tg::save_embeddings(nn::Embedding(12, 4), nn::Linear(4, 12), scratch / "untied");
  CHECK_FAILS(tg::load_embeddings(input, tied, scratch / "untied"), "head is tied");
  CHECK_FAILS(tg::load_embeddings(input, nn::Linear(nn::LinearOptions(4, 10).bias(false)), scratch / "untied"),
              "head bias");
  tg::save_embeddings(nn::Embedding(12, 5), nullptr, scratch / "wide");
  CHECK_FAILS(tg::load_embeddings(input, tied, scratch / "wide"), "needs [12, 4]");
  tg::save_pt(tg::PtValue::Dict{{"other", 1}}, scratch / "odd/embeddings.pt");
  CHECK_FAILS(tg::load_embeddings(input, tied, scratch / "odd"), "input_embeddings");
  CHECK(at::equal(input->weight, before));

  tg::save_specials({at::ones({2, 4})}, scratch / "short");
  CHECK_FAILS(tg::load_specials(specials, scratch / "short"), "holds 1 layers, but the model has 2");
  tg::save_specials({at::ones({3, 4}), at::ones({3, 4})}, scratch / "tall");
  CHECK_FAILS(tg::load_specials(specials, scratch / "tall"), "shape [3, 4]");
  CHECK(at::cat(specials).abs().sum().item<float>() == 0);
}

TEST_CASE("live specials start near the table's mean, each layer with a draw of its own") {
  const nn::Embedding input(50, 4);
  const std::vector specials = {at::zeros({2, 4}).requires_grad_(), at::zeros({2, 4}).requires_grad_()};
  CHECK_FALSE(tg::init_specials({}, input));
  REQUIRE(tg::init_specials(specials, input, {.epsilon = 1e-6}));
  CHECK(at::allclose(at::cat(specials), input->weight.mean(0).expand({4, 4}), 0, 0.01));
  CHECK_FALSE(at::equal(specials[0], specials[1]));
}
