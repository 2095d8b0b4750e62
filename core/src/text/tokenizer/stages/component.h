#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"

namespace tokengraft::tokenizing {

/// One object of tokenizer.json's pipeline. Each getter refuses a value of the wrong kind, naming where it is.
class Component {
 public:
  Component(const OrderedJson& value, std::string path);

  /// The steps of the pipeline's `stage`, with each Sequence, which lists its own under `list_key`, flattened.
  static std::vector<Component> steps(const OrderedJson& pipeline, const std::string& stage, const char* list_key);

  /// False for a null too.
  [[nodiscard]] bool has(const std::string& key) const;
  [[nodiscard]] std::string text(const std::string& key, std::optional<std::string_view> otherwise = {}) const;
  /// A text of exactly one character.
  [[nodiscard]] std::string character(const std::string& key) const;
  [[nodiscard]] bool flag(const std::string& key, bool otherwise) const;
  /// A count or an id.
  [[nodiscard]] std::int32_t number(const std::string& key, std::optional<std::int32_t> otherwise = {}) const;
  /// The numbers in a list, whose texts are passed over.
  [[nodiscard]] std::vector<std::int32_t> numbers(const std::string& key) const;
  [[nodiscard]] Component child(const std::string& key) const;
  [[nodiscard]] std::vector<Component> children(const std::string& key) const;

  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;

  /// What `table`, of names and values, gives for the text under `key`.
  template <class Table>
  [[nodiscard]] auto choose(const std::string& key, const Table& table) const {
    const auto name = text(key);
    std::string names;
    for (const auto& [candidate, value] : table) {
      if (name == candidate) return value;
      names.append(names.empty() ? "" : ", ").append(candidate);
    }
    fail(ErrorKind::unsupported, "tokenizer.json: ", path_, " has the ", key, " ", in_quotes(name),
         ", which is not supported. These are: ", names, ".");
  }

 private:
  [[nodiscard]] const OrderedJson& at(const std::string& key) const;
  [[nodiscard]] std::int32_t to_number(const OrderedJson& value, const std::string& key) const;
  void flatten(const char* list_key, std::vector<Component>& out) const;

  const OrderedJson* value_;
  std::string path_;
};

/// A table for `Component::choose`.
template <class Value>
using Choices = std::vector<std::pair<std::string_view, Value>>;

}  // namespace tokengraft::tokenizing
