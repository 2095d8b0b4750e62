#include "formats/gguf/rewrite/vocabulary_change.h"

#include <algorithm>
#include <unordered_map>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/tokenizer.h"

namespace tokengraft {
namespace {

std::vector<TokenSlot> slots_of(const TokenizerSpec& spec, std::int64_t rows) {
  std::vector<TokenSlot> slots(std::max(rows, spec.id_count()));
  for (const auto& entry : spec.vocab) slots[entry.id] = {.text = entry.text, .score = entry.score};
  for (const auto& token : spec.added_tokens) slots[token.id] = {token.content, &token};
  return slots;
}

/// What a file says of a tokenizer by naming its kind and by its flags.
OrderedJson rules_of(const TokenizerSpec& spec) {
  const auto& model = spec.pipeline["model"];
  const TokenizerSpec framing{.pipeline = {{"post_processor", spec.pipeline.value("post_processor", OrderedJson())},
                                           {"model", {{"type", "BPE"}}}}};
  const auto [opening, closing] = Tokenizer(framing).frame();
  return {steps_of(spec, "normalizer"),
          steps_of(spec, "pre_tokenizer"),
          model["type"],
          model.value("ignore_merges", OrderedJson()) == true,
          model.value("byte_fallback", OrderedJson()) == true,
          opening.size(),
          closing.size()};
}

}  // namespace

VocabularyChange::VocabularyChange(const TokenizerSpec& old_spec, std::int64_t old_rows, const TokenizerSpec& new_spec,
                                   const std::vector<std::int64_t>& kept_rows)
    : before(old_spec),
      after(new_spec),
      old_tokens(slots_of(old_spec, old_rows)),
      tokens(slots_of(new_spec, std::ssize(kept_rows))),
      old_ids(tokens.size(), -1),
      new_ids(old_tokens.size(), -1) {
  // Nearly every token is where its row was, so only the others are looked for.
  std::unordered_map<std::string_view, std::int64_t> unplaced;
  for (std::int64_t id = 0; id < std::ssize(kept_rows); ++id) {
    const auto guess = kept_rows[id] >= 0 ? kept_rows[id] : id;
    if (kept_rows[id] >= 0) new_ids[guess] = id;
    if (guess < std::ssize(old_tokens) && old_tokens[guess].text == tokens[id].text) {
      old_ids[id] = guess;
    } else if (!tokens[id].text.empty()) {
      unplaced.emplace(tokens[id].text, id);
    }
  }
  for (std::int64_t old = 0; old < std::ssize(old_tokens) && !unplaced.empty(); ++old) {
    if (const auto found = unplaced.extract(old_tokens[old].text)) old_ids[found.mapped()] = old;
  }
  for (std::int64_t id = 0; id < std::ssize(old_ids); ++id) {
    if (old_ids[id] >= 0 && (new_ids[old_ids[id]] < 0 || !tokens[id].text.empty())) new_ids[old_ids[id]] = id;
  }
}

bool VocabularyChange::continues() const {
  std::int64_t last = -1;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    if (!tokens[id].is_entry()) continue;
    const auto place = old_ids[id] >= 0 ? old_ids[id] : kMaxTokenIds;
    if (place < last) return false;
    last = place;
  }
  return rules_of(before) == rules_of(after);
}

}  // namespace tokengraft
