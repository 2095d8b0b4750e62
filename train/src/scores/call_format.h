#pragma once

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"

#include "scores/literals.h"

namespace tokengraft {

/// How a model writes calls of tools, as its chat template shows when it is given one. A model whose template writes
/// none is taken to write Hermes' form: JSON with a "name" and "arguments", after <tool_call>.
class CallFormat {
 public:
  CallFormat(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer);

  /// Each {"name", "arguments"} of a reply, in order. None if any is malformed.
  [[nodiscard]] std::vector<Json> read(std::string_view reply) const;

  /// Whether the reply begins a call, well formed or not.
  [[nodiscard]] bool opens_call(std::string_view reply) const;

 private:
  enum class Shape : std::uint8_t {
    record,    ///< {"name": "f", "arguments": {"a": 1}}, alone or in a list.
    object,    ///< f {"a": 1}
    keywords,  ///< f(a=1)
    tags,      ///< f <key a>1</key>
  };

  CallFormat() = default;

  // Each is given the template's own call.
  bool learn_record(std::string_view sample);
  void learn_named(std::string_view sample);

  // Each takes a call, or a list of them, off the front of `text`, and returns false if it is malformed.
  bool take_records(std::string_view& text, std::vector<Json>& calls) const;
  bool take_named(std::string_view& text, std::vector<Json>& calls) const;

  [[nodiscard]] std::optional<Json> take_tags(std::string_view& text) const;

  /// Whether another call follows with no `opener_` of its own. If so, `text` moves on to it.
  bool reach_next(std::string_view& text) const;

  Shape shape_ = Shape::record;
  std::string opener_ = "<tool_call>";  ///< What stands before a record or a name. It may be empty.
  LiteralSyntax syntax_;
  std::string name_key_ = "name";
  std::string arguments_key_ = "arguments";
  std::string key_opener_;
  char key_end_ = '>';
  std::int64_t tags_before_value_ = 1;  ///< So many end between a key and its value.
  std::string value_closer_;
};

}  // namespace tokengraft
