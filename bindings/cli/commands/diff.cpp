#include "tokengraft/io/diff.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "model_flags.h"

namespace tokengraft::cli {
namespace {

std::string form_of(const LazyTensor& tensor) {
  return concat(dtype_name(tensor.dtype()), ' ', shape_text(tensor.shape()));
}

std::string difference_text(const Difference& found, const Checkpoint& a, const Checkpoint& b) {
  constexpr std::size_t kShown = 20;
  std::ostringstream text;
  for (const auto& name : found.only_in_a) text << "- " << printable(name) << '\n';
  for (const auto& name : found.only_in_b) text << "+ " << printable(name) << '\n';
  for (const auto& [name, count, rows] : found.tensors) {
    text << "~ " << printable(name) << ": " << form_of(a.tensor(name));
    if (form_of(a.tensor(name)) != form_of(b.tensor(name))) text << " -> " << form_of(b.tensor(name));
    if (count > 0) text << ", " << count << " rows differ, from row " << rows.front();
    text << '\n';
  }
  for (const auto& [token, in_a, in_b] : std::span(found.tokens).first(std::min(kShown, found.tokens.size()))) {
    text << (in_a < 0   ? '+'
             : in_b < 0 ? '-'
                        : '~')
         << " token " << in_quotes(token) << ": id "
         << (in_a < 0 || in_b < 0 ? concat(std::max(in_a, in_b)) : concat(in_a, " -> ", in_b)) << '\n';
  }
  if (found.tokens.size() > kShown) text << "and " << found.tokens.size() - kShown << " more tokens\n";
  if (found.merges_differ) text << "~ merges\n";
  return found.any() ? text.str() : "No tensor or token differs.\n";
}

Json difference_json(const Difference& found, const Checkpoint& a, const Checkpoint& b) {
  Json json = {{"equal", !found.any()},    {"only_in_a", found.only_in_a}, {"only_in_b", found.only_in_b},
               {"tensors", Json::array()}, {"tokens", Json::array()},      {"merges_differ", found.merges_differ}};
  for (const auto& [name, count, rows] : found.tensors) {
    json["tensors"].push_back({{"name", name},
                               {"dtype_a", dtype_name(a.tensor(name).dtype())},
                               {"dtype_b", dtype_name(b.tensor(name).dtype())},
                               {"shape_a", a.tensor(name).shape()},
                               {"shape_b", b.tensor(name).shape()},
                               {"changed_row_count", count},
                               {"changed_rows", rows}});
  }
  for (const auto& [token, in_a, in_b] : found.tokens)
    json["tokens"].push_back({{"token", token}, {"id_a", in_a}, {"id_b", in_b}});
  return json;
}

class Diff final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags, "A");
    flags.require("B", &other_, "The checkpoint to compare it with");
  }

  Result run() override {
    auto a = model_.open();
    auto second = model_;
    second.source = other_;
    auto b = second.open();
    for (auto* each : {&a, &b}) each->tensors.merge(stage_weights(*each));
    const auto found = diff(a, b);
    return {difference_json(found, a, b), difference_text(found, a, b), found.any() ? 1 : 0};
  }

  ModelFlags model_;
  std::string other_;
};

const Registration<Diff> diff_command("diff", "List the tensors, rows and tokens that differ; exits with 1 if any do");

}  // namespace
}  // namespace tokengraft::cli
