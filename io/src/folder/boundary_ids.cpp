#include "tokengraft/io/boundary_ids.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

/// What both configs give under `key`, as one id or as a list.
std::vector<std::int64_t> configured_ids(const Checkpoint& checkpoint, const char* key) {
  std::vector<std::int64_t> ids;
  for (const char* file : {"generation_config.json", "config.json"}) {
    // A number iterates as itself, and null as nothing.
    for (const auto& id : checkpoint.config(file).value(key, OrderedJson())) {
      if (!id.is_number_integer()) fail(ErrorKind::damaged, "In ", file, ", ", key, " must be an id or a list of ids.");
      if (id >= 0 && std::ranges::count(ids, id.get<std::int64_t>()) == 0) ids.push_back(id.get<std::int64_t>());
    }
  }
  return ids;
}

}  // namespace

BoundaryIds boundary_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  BoundaryIds ids{.end_ids = configured_ids(checkpoint, "eos_token_id")};
  if (tokenizer) {
    const auto roles = special_token_roles(checkpoint);
    if (roles.contains("bos")) ids.bos = tokenizer->id_of(roles.at("bos"));
    if (roles.contains("eos")) ids.eos = tokenizer->id_of(roles.at("eos"));
  }
  if (!ids.bos && !ids.eos) {
    if (const auto starts = configured_ids(checkpoint, "bos_token_id"); !starts.empty()) ids.bos = starts.front();
  }
  if (!ids.eos && !ids.end_ids.empty()) ids.eos = ids.end_ids.front();
  for (const auto end : {ids.eos, tokenizer ? turn_end_id(checkpoint, *tokenizer) : std::nullopt}) {
    if (end && std::ranges::count(ids.end_ids, *end) == 0) ids.end_ids.push_back(*end);
  }
  return ids;
}

std::optional<std::int64_t> leading_id(const std::optional<Tokenizer>& tokenizer) {
  const auto wrapped = tokenizer ? tokenizer->encode("a") : std::vector<std::int64_t>();
  return !wrapped.empty() && tokenizer->is_special(wrapped.front()) ? std::optional(wrapped.front()) : std::nullopt;
}

std::optional<std::int64_t> start_id(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  const auto boundaries = boundary_ids(checkpoint, tokenizer);
  const auto start = boundaries.bos ? boundaries.bos : leading_id(tokenizer);
  return start ? start : boundaries.eos;
}

std::optional<Tokenizer> find_tokenizer(const Checkpoint& checkpoint) {
  const auto spec = load_tokenizer_spec(checkpoint);
  return spec ? std::optional(Tokenizer(*spec)) : std::nullopt;
}

}  // namespace tokengraft
