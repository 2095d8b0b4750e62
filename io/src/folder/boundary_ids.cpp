#include "tokengraft/io/boundary_ids.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/text_config.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

/// What the configs give under `key`, as one id or as a list.
std::vector<std::int64_t> configured_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer,
                                         const char* key) {
  std::vector<std::int64_t> ids;
  const auto take = [&](const OrderedJson& config, const char* file, bool only_special) {
    // A number iterates as itself, and null as nothing.
    for (const auto& value : config.value(key, OrderedJson())) {
      if (!value.is_number_integer())
        fail(ErrorKind::damaged, "In ", file, ", ", key, " must be an id or a list of ids.");
      const auto id = value.get<std::int64_t>();
      if (id >= 0 && std::ranges::count(ids, id) == 0 && (!only_special || (tokenizer && tokenizer->is_special(id))))
        ids.push_back(id);
    }
  };
  const auto config = checkpoint.config();
  take(checkpoint.config("generation_config.json"), "generation_config.json", false);
  take(config, "config.json", false);
  // Beside the whole model's, a text model's id may be a default of its class, and an ordinary token.
  take(config[text_config_path(config)], "config.json", !ids.empty());
  return ids;
}

/// Without the chat template's end of turn, which takes a trial of the template.
BoundaryIds named_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  BoundaryIds ids{.end_ids = configured_ids(checkpoint, tokenizer, "eos_token_id")};
  if (tokenizer) {
    const auto roles = special_token_roles(checkpoint);
    if (roles.contains("bos")) ids.bos = tokenizer->id_of(roles.at("bos"));
    if (roles.contains("eos")) ids.eos = tokenizer->id_of(roles.at("eos"));
  }
  if (!ids.bos && !ids.eos) {
    if (const auto starts = configured_ids(checkpoint, tokenizer, "bos_token_id"); !starts.empty())
      ids.bos = starts.front();
  }
  if (!ids.eos && !ids.end_ids.empty()) ids.eos = ids.end_ids.front();
  return ids;
}

}  // namespace

BoundaryIds boundary_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  auto ids = named_ids(checkpoint, tokenizer);
  for (const auto end : {ids.eos, tokenizer ? turn_end_id(checkpoint, *tokenizer) : std::nullopt}) {
    if (end && std::ranges::count(ids.end_ids, *end) == 0) ids.end_ids.push_back(*end);
  }
  return ids;
}

std::vector<std::int64_t> leading_ids(const std::optional<Tokenizer>& tokenizer) {
  return tokenizer ? tokenizer->frame().first : std::vector<std::int64_t>();
}

std::vector<std::int64_t> prompt_start_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  const bool needs_start = checkpoint.config("generation_config.json")["prompt_starts_with_bos"] == true;
  return needs_start ? start_ids(checkpoint, tokenizer) : leading_ids(tokenizer);
}

std::vector<std::int64_t> start_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  auto ids = leading_ids(tokenizer);
  if (const auto start = ids.empty() ? start_id(checkpoint, tokenizer) : std::nullopt) ids.push_back(*start);
  return ids;
}

std::optional<std::int64_t> start_id(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  const auto boundaries = named_ids(checkpoint, tokenizer);
  if (boundaries.bos) return boundaries.bos;
  const auto leading = leading_ids(tokenizer);
  return leading.empty() ? boundaries.eos : leading.front();
}

std::optional<Tokenizer> find_tokenizer(const Checkpoint& checkpoint) {
  const auto spec = load_tokenizer_spec(checkpoint);
  return spec ? std::optional(Tokenizer(*spec)) : std::nullopt;
}

}  // namespace tokengraft
