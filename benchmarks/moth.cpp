// Prints, as JSON, how long an exported moth takes to load in low-memory mode, and with --passes how long a warm
// forward pass takes beside its hashing and gathering.
//   bench_moth MODEL [--passes]
#include <algorithm>
#include <chrono>
#include <iostream>

#include <ATen/ATen.h>

#include "tokengraft/core/engram_layers.h"
#include "tokengraft/io/load_model.h"

namespace {

namespace tg = tokengraft;

template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  (void)action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

tg::Json time_pass(const tg::Decoder& model, std::int64_t count) {
  const auto engram = tg::installed_engram(model, model.config().engrams.layers.at(0)).value();
  const auto ids = at::randint(model.config().vocab_size, {count}, at::kLong);
  const auto pass = [&] { return model.logits(model.forward({ids, at::arange(count), {count}})); };
  const auto gather = [&] { return at::embedding(engram->weights().table, engram->addresses(ids)).to(at::kFloat); };
  pass();
  std::vector<double> passes;
  std::vector<double> gathers;
  for (int round = 0; round < 5; ++round) {  // In turn, so that a pass pushes the rows out of the CPU's caches.
    passes.push_back(seconds_of(pass));
    gathers.push_back(seconds_of(gather));
  }
  return {{"tokens", count}, {"pass", median(passes)}, {"gather", median(gathers)}};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const at::NoGradGuard no_grad;
  std::shared_ptr<tg::Decoder> model;
  tg::Json result = {{"load", seconds_of([&] { model = tg::load_model(argv[1], {.low_memory = true}); })}};
  if (argc > 2) result["passes"] = {time_pass(*model, 1), time_pass(*model, 256)};
  std::cout << tg::dump_json(result) << '\n';
}
