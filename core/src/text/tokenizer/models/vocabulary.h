#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokengraft/core/string_index.h"
#include "tokengraft/core/tokenizer_spec.h"

#include "text/tokenizer/stages/normalizers.h"

namespace tokengraft::tokenizing {

/// Tokens by id and ids by token, for the model's tokens and the added ones.
class Vocabulary {
 public:
  Vocabulary(const TokenizerSpec& spec, const Normalizer& normalizer);

  [[nodiscard]] const StringIndex& model_ids() const { return model_ids_; }
  [[nodiscard]] std::int64_t id_count() const { return std::ssize(entries_); }
  [[nodiscard]] std::optional<std::int64_t> id_of(std::string_view token) const;
  [[nodiscard]] std::optional<std::string_view> token_of(std::int64_t id) const;
  [[nodiscard]] bool is_special(std::int64_t id) const { return has(id) && entries_[id].special; }

  /// What is looked for in a text and what the decoder gets: for an added token that asks for it, the normalised form.
  [[nodiscard]] std::optional<std::string_view> working_form(std::int64_t id) const;

 private:
  struct Entry {
    std::uint32_t start = 0;
    std::uint32_t length = 0;
    bool present = false;
    bool special = false;
  };

  [[nodiscard]] bool has(std::int64_t id) const { return id >= 0 && id < id_count() && entries_[id].present; }
  void add(const std::string& text, std::int64_t id, bool special, StringIndex& index);

  StringIndex model_ids_;
  StringIndex added_ids_;
  std::string texts_;
  std::vector<Entry> entries_;
  std::unordered_map<std::int64_t, std::string> normalized_;  ///< Only where that differs.
};

}  // namespace tokengraft::tokenizing
