// Runs the C++ blocks of a page, as Snippets.cmake took them from it. What they take for granted stands before them.
//   docs_snippets PAGE

#include <iomanip>
#include <iostream>
#include <map>

#include <tokengraft/core/compressed_ids.h>
#include <tokengraft/core/engram.h>
#include <tokengraft/core/error.h>
#include <tokengraft/core/generation.h>
#include <tokengraft/io/boundary_ids.h>
#include <tokengraft/io/prompt.h>
#include <tokengraft/surgery/resize.h>
#include <tokengraft/surgery/specials_file.h>
#include <tokengraft/train/adapted_layers.h>
#include <tokengraft/train/engram_adapter.h>
#include <tokengraft/train/evaluate.h>
#include <tokengraft/train/trainer.h>
#include <torch/optim/adamw.h>

#include "includes.inc"

namespace tg = tokengraft;

// clang-format off
namespace {

void adapters() {
  const auto base = tg::Checkpoint::open("MODEL");
  const auto edit = tg::add_tokens(base, {"<tool>"});
  const auto checkpoint = tg::apply(edit, base);
  const tg::TrainingData data("chats.jsonl", checkpoint, tg::stored_config(checkpoint));
  const auto batch = data.batch(std::vector<std::int64_t>{0});
  const torch::nn::Linear linear(4, 4), head(4, 10);
  const torch::nn::Embedding embedding(10, 4);
  const std::vector<std::int64_t> new_ids = {8, 9};
#include "adapters-1.inc"
#include "adapters-2.inc"
#include "adapters-3.inc"
#include "adapters-4.inc"
}

void architecture() {
  const auto base = tg::Checkpoint::open("MODEL");
  const auto adapter = tg::attach(tg::load_model(base), {.lora = tg::Lora{}});
  const tg::TrainingData data("chats.jsonl", base, tg::stored_config(base));
#include "architecture-2.inc"
  std::cout << trainer.step().terms.at("drift");
}

void chat_templates() {
#include "chat-templates-1.inc"
  std::cout << chat.ids.size();
}

void cpp() {
#include "cpp-1.inc"
  std::cout << text;
}

void doctor() {
#include "doctor-1.inc"
}

void editing() {
  {
#include "editing-1.inc"
  }
  struct {
    torch::nn::Embedding embed{100, 4};
    torch::nn::Linear head{4, 100};
  } model;
#include "editing-2.inc"
}

void engram() {
  const auto tokenizer = tg::load_tokenizer(tg::Checkpoint::open("MODEL"));
  const std::size_t pad = 2;
  const auto ids = at::arange(5);
  const std::vector<std::int64_t> lengths = {3, 2};
  auto hidden = at::ones({5, 576});
#include "engram-1.inc"
}

/// For each kind of adapter: the loss, then that after the loop, then after LibTorch's optimiser, and the ids generated.
void every_adapter() {
  const auto checkpoint = tg::Checkpoint::open("MODEL");
  const auto& grown = checkpoint;
  const auto tokenizer = tg::load_tokenizer(checkpoint);
  for (const std::string kinds : {"rows", "lora", "engram", "llopa", "rows+lora+engram+llopa"}) {
    const auto has = [&](const char* kind) { return kinds.find(kind) != std::string::npos; };
    const auto model = tg::load_model(checkpoint);
    tg::AdapterOptions options;
    if (has("rows")) options.rows = tokenizer.encode("<tool>");
    if (has("lora")) options.lora = tg::Lora{.rank = 2};
    if (has("engram")) options.engrams = tg::make_engrams(checkpoint, *model, {.layers = {1}, .rows = 50});
    if (has("llopa")) options.llopa = {.lower_k = 2, .specials = tg::draw_specials(checkpoint, 2)};
    const auto adapter = tg::attach(model, options);
    tg::ExampleReader chats("chats.jsonl", checkpoint, model->config().vocab_size, {.for_training = true});
    const auto batch = tg::read_batch(chats);
    const auto score = [&] { return tg::loss(model, batch); };
    std::cout << kinds << ' ' << std::setprecision(9) << score().item<double>();
#include "own-loop-3.inc"
    std::cout << ' ' << score().item<double>();
    torch::optim::AdamW theirs(adapter->parameters(), 1e-3);
    theirs.zero_grad();
    score().backward();
    theirs.step();
#include "running-2.inc"
    std::cout << ' ' << score().item<double>() << ' ' << answer.ids.size() << '\n';
  }
}

void formats() {
#include "formats-1.inc"
}

void own_loop() {
#include "own-loop-1.inc"
#include "own-loop-2.inc"
#include "own-loop-3.inc"
#include "own-loop-4.inc"
}

void running() {
#include "running-1.inc"
#include "running-2.inc"
#include "running-3.inc"
}

void teachers() {
#include "teachers-1.inc"
}

void tokenizer() {
  const std::vector<std::int64_t> generated = {266, 30570, 335};
#include "tokenizer-1.inc"
}

}  // namespace
// clang-format on

int main(int argc, char** argv) try {
  if (argc != 2) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " PAGE");
  const std::map<std::string, void (*)()> pages = {{"adapters", adapters},
                                                   {"architecture", architecture},
                                                   {"chat-templates", chat_templates},
                                                   {"cpp", cpp},
                                                   {"doctor", doctor},
                                                   {"editing", editing},
                                                   {"engram", engram},
                                                   {"formats", formats},
                                                   {"own-loop", own_loop},
                                                   {"running", running},
                                                   {"teachers", teachers},
                                                   {"tokenizer", tokenizer},
                                                   {"every-adapter", every_adapter}};
  pages.at(argv[1])();
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
