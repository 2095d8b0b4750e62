// The C++ snippets of the released docs, a function for each page. What a snippet takes for granted stands before it,
// and what the test reads is printed after it.
//   released_snippets PAGE

#include <iostream>
#include <map>

#include <tokengraft/core/compressed_ids.h>
#include <tokengraft/core/engram.h>
#include <tokengraft/core/error.h>
#include <tokengraft/core/generation.h>
#include <tokengraft/io/boundary_ids.h>
#include <tokengraft/io/chat.h>
#include <tokengraft/io/load_model.h>
#include <tokengraft/io/prompt.h>
#include <tokengraft/io/pt.h>
#include <tokengraft/io/tokenizer_files.h>
#include <tokengraft/surgery/add_tokens.h>
#include <tokengraft/surgery/doctor.h>
#include <tokengraft/surgery/resize.h>
#include <tokengraft/train/adapted_layers.h>
#include <tokengraft/train/adapter.h>
#include <tokengraft/train/evaluate.h>
#include <tokengraft/train/loss.h>
#include <tokengraft/train/training_data.h>

namespace tg = tokengraft;

namespace {

void readme() {
  const auto base = tg::Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct");
  const auto edit = tg::add_tokens(base, {"<tool>", "</tool>"}, {.special = true});
  tg::save(tg::apply(edit, base), "grown");

  std::cout << edit.new_ids().size();
}

void adapters() {
  const auto base = tg::Checkpoint::open("MODEL");
  const auto edit = tg::add_tokens(base, {"<tool>"});
  const auto checkpoint = tg::apply(edit, base);
  const tg::TrainingData data("chats.jsonl", checkpoint, tg::load_model(checkpoint)->config());
  const auto batch = data.batch(std::vector<std::int64_t>{0});

  const auto model = tg::load_model(checkpoint);
  const auto adapter = tg::attach(model, {.rows = edit.new_ids(), .lora = tg::Lora{.rank = 16}});
  tg::loss(model, batch).backward();  // then any optimiser over adapter->parameters()

  std::cout << std::ranges::all_of(adapter->parameters(), [](const at::Tensor& p) { return p.grad().defined(); });
}

void adapted_layers() {
  const torch::nn::Linear linear(4, 4);
  const torch::nn::Embedding embedding(10, 4);
  const torch::nn::Linear head(4, 10);
  const std::vector<std::int64_t> new_ids = {8, 9};

  tg::LoraLinear lora(linear, tg::Lora{.rank = 8});  // lora(x) in place of linear(x)
  tg::TokenRows rows(embedding, new_ids, head);      // rows(ids) and rows->logits(hidden); rows->merge() at the end

  std::cout << rows->logits(lora(rows(at::arange(7, 10)))).sizes();
  rows->merge();
}

void chat_templates() {
  const tg::ChatEncoder encoder(tg::Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct", {.weights = false}));
  const auto messages = tg::parse_messages(R"([{"role": "user", "content": "Hello"}])", "messages");
  const auto chat = encoder.encode(messages, {.add_generation_prompt = true});  // ids, assistant, turns

  std::cout << chat.ids.size();
}

void doctor() {
  const auto model = tg::Checkpoint::open("MODEL");
  for (const auto& finding : tg::doctor(model)) std::cout << finding.code << ": " << finding.message << '\n';
  tg::save(tg::repair(model).model, "mended");

  std::cout << std::filesystem::exists("mended/model.safetensors");
}

void editing() {
  struct {
    torch::nn::Embedding embed{100, 4};
    torch::nn::Linear head{4, 100};
  } model;

  const auto edit = tg::resize(tg::Vocabulary{.rows = 100}, {.rows = 104});
  tg::apply(edit, model.embed, model.head);  // torch::nn::Embedding and Linear

  std::cout << model.head->weight.sizes();
}

void engram() {
  const auto tokenizer = tg::load_tokenizer(tg::Checkpoint::open("MODEL"));
  const std::size_t pad = 2;
  const auto ids = at::arange(5);
  const std::vector<std::int64_t> lengths = {3, 2};
  auto hidden = at::ones({5, 576});

  const auto id_map = tg::compress_ids(tokenizer);  // core/compressed_ids.h
  const auto config = tg::deepseek_engram_configs({.width = 576}, {.pad_id = id_map[pad]})[0];
  tg::Engram engram(config, at::tensor(id_map), tg::untrained_engram_weights(config));

  hidden = hidden + engram->forward(hidden, ids, lengths);  // [T, d], [T], the documents' lengths

  std::cout << hidden.sum().item<float>();
}

void formats() {
  const tg::PtValue file = tg::open_pt("run.pt");
  const auto step = file.at("step", "run.pt").as<std::int64_t>("step");
  const tg::TensorMap tensors = tg::flatten_tensors(file);  // "model.embed.weight", "history.0"
  tg::save_pt(tg::PtValue::Dict{{"step", step}, {"table", tensors.at("model.embed.weight")}}, "table.pt");

  std::cout << step;
}

void running() {
  const auto checkpoint = tg::Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct");
  const auto tokenizer = tg::load_tokenizer(checkpoint);
  const auto model = tg::load_model(checkpoint);

  const auto prompt = tg::encode_prompt(checkpoint, tokenizer, "Hello", {.chat = true});
  const auto answer = tg::generate(*model, prompt, {.end_ids = tg::boundary_ids(checkpoint, tokenizer).end_ids});

  const auto hidden = model->forward(tg::PackedTokens::pack({{1, 5, 9}, {1, 7}}));  // [5, d]
  const auto logits = model->logits(hidden);                                        // [5, V]

  tg::ExampleReader examples("held-out.txt", checkpoint, model->config().vocab_size);
  const auto score = tg::evaluate(*model, examples);

  std::cout << !answer.ids.empty() << ' ' << logits.sizes() << ' ' << std::lround(score.loss());
}

void tokenizer() {
  const std::vector<std::int64_t> generated = {266, 30570, 335};

  const auto tokenizer = tg::load_tokenizer(tg::Checkpoint::open("openai-community/gpt2", {.weights = false}));
  const auto prompt = tokenizer.encode("Hello");

  tg::StreamDecoder stream(tokenizer, {.skip_special_tokens = true}, prompt);
  for (const auto id : generated) std::cout << stream.push(id);  // Whole characters only.
  std::cout << stream.finish();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " PAGE");
  const std::map<std::string, void (*)()> pages = {{"readme", readme},
                                                   {"adapters", adapters},
                                                   {"adapted-layers", adapted_layers},
                                                   {"chat-templates", chat_templates},
                                                   {"doctor", doctor},
                                                   {"editing", editing},
                                                   {"engram", engram},
                                                   {"formats", formats},
                                                   {"running", running},
                                                   {"tokenizer", tokenizer}};
  pages.at(argv[1])();
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
