#include <algorithm>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/io/equal_architecture.h"
#include "tokengraft/io/tokenizer_update.h"

#include "doctor/checks.h"

// The places where tokenizer.json writes an id beside a token's text.

namespace tokengraft {
namespace {

/// The ids that the file writes for its added tokens. TokenizerSpec has those that `tokenizers` gives them instead.
std::map<std::string, std::int64_t> written_ids(const std::string& text) {
  std::map<std::string, std::int64_t> ids;
  const auto file = Json::parse(text, nullptr, /*allow_exceptions=*/false);

  if (!file.contains("added_tokens")) return ids;
  for (const auto& token : file["added_tokens"]) {
    if (token.contains("content") && token.contains("id") && token["id"].is_number_unsigned())
      ids.emplace(token["content"], token["id"]);
  }
  return ids;
}

/// With every added token in the model's vocabulary at its written id, which makes that id hold. Nothing if it is
/// taken.
std::optional<TokenizerSpec> pinned(TokenizerSpec spec, const std::map<std::string, std::int64_t>& written) {
  if (spec.pipeline["model"]["type"] == "Unigram") return std::nullopt;
  std::map<std::int64_t, std::string> entries;
  for (const auto& entry : spec.vocab) entries.emplace(entry.id, entry.text);
  for (const auto& token : spec.added_tokens) {
    if (!written.contains(token.content)) continue;
    const auto id = written.at(token.content);
    const bool is_entry_elsewhere = id != token.id && entries.contains(token.id) && entries[token.id] == token.content;
    if (id >= kMaxTokenIds || is_entry_elsewhere || entries.emplace(id, token.content).first->second != token.content)
      return std::nullopt;
  }
  spec.vocab.clear();
  for (auto& [id, text] : entries) spec.vocab.push_back({std::move(text), id});
  spec.renumber_added_tokens();
  return spec;
}

std::vector<std::int64_t> shared_ids(const Examination& exam) {
  std::set<std::int64_t> shared;
  for (const auto& entry : exam.spec->vocab) {
    if (exam.tokens[entry.id] != entry.text) shared.insert(entry.id);
  }
  for (const auto& token : exam.spec->added_tokens) {
    if (exam.tokens[token.id] != token.content) shared.insert(token.id);
  }
  return {shared.begin(), shared.end()};
}

/// Calls `visit(token, id)` for each pair in the post-processor's `steps`.
template <class Visit>
void for_each_framing_token(OrderedJson& steps, const Visit& visit) {
  for (auto& step : steps) {
    for (const char* key : {"cls", "sep"}) {
      if (step.contains(key) && step[key].is_array() && step[key].size() == 2) visit(step[key][0], step[key][1]);
    }
    if (!step.contains("special_tokens")) continue;
    for (auto& entry : step["special_tokens"]) {
      if (!entry.is_object() || !entry["ids"].is_array() || !entry["tokens"].is_array()) continue;
      for (std::size_t i = 0; i < std::min(entry["ids"].size(), entry["tokens"].size()); ++i)
        visit(entry["tokens"][i], entry["ids"][i]);
    }
  }
}

}  // namespace

std::function<void(Checkpoint&)> rewrite_tokenizer(TokenizerSpec spec, bool pipeline_changed) {
  const auto update = std::make_shared<const TokenizerUpdate>(
      TokenizerUpdate{.spec = std::move(spec), .pipeline_changed = pipeline_changed});
  return [update](Checkpoint& model) {
    store_tokenizer(model, *update);
    if (update->pipeline_changed) free_tokenizer_from_architecture(model, update->spec);
  };
}

void check_added_ids(Examination& exam) {
  if (exam.spec == nullptr) return;
  const auto written = written_ids(exam.model.text("tokenizer.json").value_or("{}"));
  std::vector<std::int64_t> moved;
  std::string example;
  for (const auto& token : exam.spec->added_tokens) {
    if (!written.contains(token.content) || written.at(token.content) == token.id) continue;
    if (moved.empty())
      example =
          concat(in_quotes(token.content), " is written as ", written.at(token.content), " and loads as ", token.id);
    moved.push_back(token.id);
  }
  if (!moved.empty()) {
    auto spec = pinned(*exam.spec, written);
    exam.ids_in_doubt = !spec;
    exam.add(
        {"moved-added-token", Severity::error,
         concat("tokenizers ignores the ids that tokenizer.json writes for ", count_of(moved.size(), "added token"),
                ", and counts on from the model's vocabulary: ", example, "."),
         spec ? "List the added tokens in model.vocab too, at their written ids."
              : "The written ids are taken. Start again from the original model, with 'tokengraft extend'.",
         moved, spec ? rewrite_tokenizer(std::move(*spec)) : nullptr});
  }
}

void check_shared_ids(Examination& exam) {
  if (exam.spec == nullptr || exam.ids_in_doubt) return;
  if (const auto shared = shared_ids(exam); !shared.empty()) {
    exam.ids_in_doubt = true;
    exam.add({"shared-id", Severity::error,
              concat("Two tokens have one id, and so one row, at ", exam.name(shared), "."),
              "Give each token an id of its own in tokenizer.json, then run doctor again.", shared});
  }
}

void check_pipeline_ids(Examination& exam) {
  if (exam.spec == nullptr) return;
  std::string stale;
  std::vector<std::int64_t> ids;
  bool mendable = true;
  const auto mend = [&](const OrderedJson& token, OrderedJson& id) {
    if (!token.is_string() || !id.is_number_integer()) return;
    const auto written = id.get<std::int64_t>();
    if (exam.has_token(written) && token == exam.tokens[written]) return;
    const auto real = exam.find(token);
    if (!real && exam.has_token(written)) return;  // Only the id is ever used.
    stale += concat(stale.empty() ? "" : "; ", in_quotes(token.get<std::string>()), " as ", written, ", but it is ",
                    real ? concat(*real) : "no token");
    mendable = mendable && real;
    if (real) id = ids.emplace_back(*real);
  };
  auto steps = steps_of(*exam.spec, "post_processor");
  for_each_framing_token(steps, mend);
  auto padding = exam.spec->pipeline.value("padding", OrderedJson());
  if (padding.is_object()) mend(padding["pad_token"], padding["pad_id"]);
  if (stale.empty()) return;

  auto spec = *exam.spec;
  if (!steps.empty()) set_steps(spec, "post_processor", steps);
  spec.pipeline["padding"] = padding;
  exam.add({"stale-tokenizer-id", Severity::error, concat("tokenizer.json frames or pads text with ", stale, "."),
            "Give its post_processor and padding the vocabulary's ids.", ids,
            mendable ? rewrite_tokenizer(std::move(spec)) : nullptr});
}

}  // namespace tokengraft
