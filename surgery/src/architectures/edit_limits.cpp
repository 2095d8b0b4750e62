#include "architectures/edit_limits.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/surgery/architecture.h"

#include "architectures/model_config.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kClipLegacyEnd = 2;

bool has_id_ranges(const OrderedJson& config, std::int64_t rows) {
  if (!has_trait(config, Trait::has_rows_by_id_range)) return false;
  if (config.value("model_type", OrderedJson()) == "idefics")
    return config.value("additional_vocab_size", OrderedJson(0)) != 0;
  return config.value("model_type", OrderedJson()) == "gemma3n" ||
         text_setting(config, "vocab_size_per_layer_input") != rows;
}

}  // namespace

void require_followable(const VocabEdit& edit, const Checkpoint& base) {
  const auto config = base.config();
  const auto old_to_new = edit.old_to_new();
  bool moves = false;
  for (std::int64_t id = 0; id < edit.old_token_rows; ++id)
    moves = moves || (old_to_new[id] >= 0 && old_to_new[id] != id);
  const auto refuse = [](const auto&... why) { fail(ErrorKind::unsupported, why...); };
  if (has_id_ranges(config, edit.old_rows) && (moves || edit.new_rows() != edit.old_rows || !edit.added.empty())) {
    refuse(
        "This architecture takes the rows of its last ids from other tables, so no id can move and none can be added. ",
        "Give a reserved token a new text with 'add-tokens --rename'.");
  }
  if (moves && has_trait(config, Trait::hashes_ids) &&
      !(text_setting(config, "ple_layer_ids").is_array() && text_setting(config, "ple_layer_ids").empty()))
    refuse("This architecture looks up n-grams by a hash of their ids, so no id can move. Tokens can be added.");
  if (moves && base.files.contains(concat(kOwnAdapterFolder, "/engram.safetensors")))
    refuse(
        "This model has an Engram part, which knows tokens by their ids, so no id can move. Edit the model before "
        "training that.");
  if (base.tensors.contains("embeddings") && is_static_model(base) &&
      edit.new_rows() != (edit.tokenizer ? edit.tokenizer->spec.id_count() : edit.old_rows))
    refuse("model2vec needs exactly one row for each token, so a static model's table cannot be padded or resized.");
  if (!edit.swap) return;
  if (has_trait(config, Trait::marks_by_id_after_end))
    refuse(
        "This architecture knows its languages, tasks and timestamps by their ids' offsets, so it cannot take another "
        "tokenizer.");
  const auto last = edit.swap->successors.find(edit.old_token_rows - 1);
  if (has_trait(config, Trait::pools_at_largest_id) &&
      (last == edit.swap->successors.end() || last->second != edit.tokenizer->spec.id_count() - 1))
    refuse("This architecture pools at a text's largest id, so the donor's end token must have its last id.");
}

void pin_pooled_id(OrderedJson& config, const Checkpoint& base) {
  auto& text = config[text_config_path(config)];
  if (!has_trait(config, Trait::pools_there_if_end_is_2) ||
      (text.contains("model_type") && !has_trait(text, Trait::pools_there_if_end_is_2)))
    return;
  if (text.value("eos_token_id", OrderedJson()) != kClipLegacyEnd) return;
  const auto tokenizer = find_tokenizer(base);
  if (!tokenizer) return;
  const auto frame = tokenizer->encode("");
  text["eos_token_id"] =
      frame.size() > 1 ? std::ranges::max(frame) : boundary_ids(base, tokenizer).eos.value_or(kClipLegacyEnd);
}

void require_same_anchors(const VocabEdit& edit, const OrderedJson& before, const OrderedJson& after) {
  const auto changed = [&](const char* key) { return text_setting(before, key) != text_setting(after, key); };
  const auto counts = [](const OrderedJson& config) {
    return has_trait({{"model_type", config.value("model_type", OrderedJson())}}, Trait::counts_positions_from_padding);
  };
  if (changed("pad_token_id") && (counts(before) || counts(before[text_config_path(before)]))) {
    fail(ErrorKind::unsupported, "This architecture counts positions from its padding id, so that id cannot change. ",
         edit.swap ? "Use a donor with the same one." : "Use `renames` to respell the token.");
  }
  if (has_trait(before, Trait::pools_there_if_end_is_2) && changed("eos_token_id") &&
      text_setting(after, "eos_token_id") == kClipLegacyEnd)
    fail(ErrorKind::unsupported,
         "With an end id of 2 this architecture pools at a text's largest id. Use a donor with another.");
}

}  // namespace tokengraft
