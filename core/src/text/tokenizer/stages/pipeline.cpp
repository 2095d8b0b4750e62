#include "tokengraft/core/detail/pipeline.h"

#include <vector>

namespace tokengraft {
namespace {

/// The key under which a Sequence lists its steps.
std::string list_key(std::string_view stage) {
  if (stage == "pre_tokenizer") return "pretokenizers";
  return stage == "post_processor" ? "processors" : std::string(stage) + 's';
}

void flatten(const OrderedJson& step, const std::string& key, std::vector<const OrderedJson*>& steps) {
  if (step.contains(key)) {
    for (const auto& inner : step[key]) flatten(inner, key, steps);
  } else if (step.contains("type")) {
    steps.push_back(&step);
  }
}

std::vector<const OrderedJson*> flat_steps(const TokenizerSpec& spec, const char* stage) {
  std::vector<const OrderedJson*> steps;
  if (spec.pipeline.contains(stage)) flatten(spec.pipeline[stage], list_key(stage), steps);
  return steps;
}

}  // namespace

const OrderedJson* find_step(const TokenizerSpec& spec, const char* stage, std::string_view type) {
  for (const auto* step : flat_steps(spec, stage)) {
    if ((*step)["type"] == type) return step;
  }
  return nullptr;
}

OrderedJson steps_of(const TokenizerSpec& spec, const char* stage) {
  auto steps = OrderedJson::array();
  for (const auto* step : flat_steps(spec, stage)) steps.push_back(*step);
  return steps;
}

void set_steps(TokenizerSpec& spec, const char* stage, OrderedJson steps) {
  spec.pipeline[stage] =
      steps.size() == 1 ? steps[0] : OrderedJson{{"type", "Sequence"}, {list_key(stage), std::move(steps)}};
}

OrderedJson word_gap_step() { return replace_step("Regex", R"((?<=\w)▁)", " ▁"); }

OrderedJson word_gap_removal_step() {
  return {{"type", "Split"}, {"pattern", {{"String", " "}}}, {"behavior", "Removed"}, {"invert", false}};
}

bool is_word_gap_step(const OrderedJson& step) { return step == word_gap_step() || step == word_gap_removal_step(); }

}  // namespace tokengraft
