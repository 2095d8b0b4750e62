#include "formats/gguf/rewrite/id_keys.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/tokenizer_files.h"

#include "formats/gguf/token_rules.h"

namespace tokengraft {
namespace {

using Ids = std::vector<std::int64_t>;

constexpr const char* kEndListKey = "tokenizer.ggml.eos_token_ids";  // Ollama's.

bool holds_token_ids(const GgufKey& key) {
  using enum GgufType;
  return std::ranges::count(std::array{u16, i16, u32, i32, u64, i64}, key.item_type) > 0 &&
         (key.name.ends_with("_token_id") || key.name.ends_with("_token_ids") ||
          key.name.ends_with(".suppress_tokens"));
}

class IdKeys {
 public:
  IdKeys(const GgufHeader& header, const VocabularyChange& change) : header_(header), change_(change) {
    for (const auto& [role, id] : assumed_ids(header.text("tokenizer.ggml.model").value_or(""))) {
      if (id < std::ssize(change.new_ids)) before_[key_of_role(role)] = {id};
    }
    for (const auto& key : header.keys) {
      if (holds_token_ids(key)) before_[std::string(key.name)] = header.integers(key.name);
    }
    for (const auto& [key, ids] : before_) {
      after_[key] = followed(ids);
      if (after_[key].empty() && !is_list(key) && !key.starts_with("tokenizer."))
        fail(ErrorKind::mismatch, "The file gives ", printable(key), " as ", ids.front(), ", which the edit drops.");
    }
  }

  void set_roles(const Checkpoint& opened, const Checkpoint& edited) {
    auto old_roles = special_token_roles(opened);
    for (const auto& [role, text] : special_token_roles(edited)) {
      const auto token = std::ranges::find(change_.after.added_tokens, text, &AddedToken::content);
      if (old_roles[role] == text || token == change_.after.added_tokens.end()) continue;
      after_[key_of_role(role)] = {token->id};
    }
  }

  /// llama.cpp stops on the ids in the roles eos, eot and eom, and on tokens of certain names.
  void set_ends(const Ids& old_ends, const Ids& ends) {
    const auto kept_ends = followed(old_ends);
    const auto holds = [](const Ids& ids, std::int64_t id) { return std::ranges::count(ids, id) > 0; };
    const auto& eos = after_[key_of_role("eos")];
    const std::array slots = {&after_[key_of_role("eot")], &after_[key_of_role("eom")]};
    for (auto* slot : slots) std::erase_if(*slot, [&](auto id) { return holds(kept_ends, id) && !holds(ends, id); });
    for (const auto id : ends) {
      if (after_.contains(kEndListKey) && !holds(kept_ends, id)) after_[kEndListKey].push_back(id);
      if (holds(eos, id) || holds(*slots[0], id) || holds(*slots[1], id)) continue;
      const bool stops_anyway = stops_by_its_name(id);
      if (stops_anyway && holds(kept_ends, id)) continue;
      const auto slot = std::ranges::find_if(slots, [&](const Ids* held) {
        return held->empty() || holds(eos, held->front()) || (!stops_anyway && stops_by_its_name(held->front()));
      });
      if (slot != slots.end()) {
        **slot = {id};
      } else if (!stops_anyway) {
        warn(concat("GGUF holds three end ids, so llama.cpp may not stop on ", id, "."));
      }
    }
    for (const auto& token : change_.after.added_tokens) {
      if (change_.old_ids[token.id] < 0 && stops_by_its_name(token.id) && !holds(ends, token.id))
        warn(concat("llama.cpp ends generation at a token named ", in_quotes(token.content), ", whatever its role."));
    }
  }

  void set_in(GgufFile& file) {
    for (const auto& [key, ids] : after_) {
      if (ids == before_[key]) continue;
      if (!is_list(key)) {
        ids.empty() ? file.erase(key) : file.set_size(key, ids.front());
      } else if (header_.key(key)->item_type == GgufType::u32) {
        file.set(key, std::vector<std::uint32_t>(ids.begin(), ids.end()));
      } else {
        file.set(key, std::vector<std::int32_t>(ids.begin(), ids.end()));
      }
    }
  }

 private:
  /// Less those whose tokens are gone. A number that was never an id, such as -1 for none, stays.
  [[nodiscard]] Ids followed(const Ids& ids) const {
    Ids now;
    for (const auto id : ids) {
      const bool is_id = id >= 0 && id < std::ssize(change_.new_ids);
      if (!is_id || change_.new_ids[id] >= 0) now.push_back(is_id ? change_.new_ids[id] : id);
    }
    return now;
  }

  [[nodiscard]] bool is_list(const std::string& key) const {
    return header_.key(key) != nullptr && header_.key(key)->type == GgufType::array;
  }

  [[nodiscard]] bool stops_by_its_name(std::int64_t id) const {
    return id >= 0 && id < std::ssize(change_.tokens) &&
           stops_among(change_.tokens[id].text, change_.after.added_tokens);
  }

  const GgufHeader& header_;
  const VocabularyChange& change_;
  std::map<std::string, Ids> before_;
  std::map<std::string, Ids> after_;
};

}  // namespace

void set_id_keys(GgufFile& file, const GgufHeader& header, const VocabularyChange& change, const Checkpoint& opened,
                 const Checkpoint& edited) {
  IdKeys keys(header, change);
  if (change.continues()) {
    keys.set_roles(opened, edited);
    keys.set_ends(boundary_ids(opened, std::nullopt).end_ids, boundary_ids(edited, std::nullopt).end_ids);
  }
  keys.set_in(file);
}

}  // namespace tokengraft
