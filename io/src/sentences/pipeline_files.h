#pragma once

#include "tokengraft/core/error.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

inline constexpr const char* kModulesFile = "modules.json";
inline constexpr const char* kPipelineConfigFile = "config_sentence_transformers.json";

/// The settings of a pipeline's first stage, as in sentence_bert_config.json. Empty if there are none.
std::string first_stage_file(const Checkpoint& checkpoint);

/// The object at a JSON pointer in that file. Empty if there is none; an error if something else is there.
OrderedJson first_stage_object(const Checkpoint& checkpoint, const std::string& pointer);

[[noreturn]] inline void refuse_setting(const std::string& file, const std::string& key, const std::string& value) {
  fail(ErrorKind::unsupported, printable(file), " sets ", in_quotes(key), " to ", in_quotes(value),
       ", which is not supported.");
}

/// The value of `key` in one of the model's files. Nothing if it is absent or null; an error if it has another type.
template <class Value>
std::optional<Value> setting_in(const Checkpoint& checkpoint, const std::string& file, const std::string& key) {
  const auto value = checkpoint.config(file).value(key, OrderedJson());
  try {
    return value.is_null() ? std::nullopt : std::optional(value.get<Value>());
  } catch (const OrderedJson::type_error&) {
    fail(ErrorKind::damaged, "In ", printable(file), ", ", key, " cannot be ", in_quotes(value.dump()), ".");
  }
}

}  // namespace tokengraft
