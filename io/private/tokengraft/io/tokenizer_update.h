#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {

/// Writes `update` into `checkpoint.files`, so that every tokenizer file agrees. One that cannot is left out, with a
/// notice.
void store_tokenizer(Checkpoint& checkpoint, const TokenizerUpdate& update);

/// Whether `file` is part of a tokenizer: its vocabulary, its config or its chat template.
bool is_tokenizer_file(const std::string& file);

/// Puts the new texts into the files that name tokens but are no part of the tokenizer: processors' configs, prompts.
void rename_beside_tokenizer(Checkpoint& checkpoint, const std::map<std::string, std::string>& renames);

/// The strings of those files, and the tokens that the tokenizer's config gives names of the model's own, as
/// `boi_token`.
std::set<std::string> tokens_named_beside_tokenizer(const Checkpoint& checkpoint);

/// Replaces every chat template of `checkpoint`.
void store_chat_templates(Checkpoint& checkpoint, const std::map<std::string, std::string>& templates);

/// Some published configs name a class that would not run their tokenizer.json, which transformers mends by the
/// repository's name. A copy loses that name, so it gets the generic class.
Checkpoint with_true_tokenizer_class(Checkpoint checkpoint);

/// The stages that transformers puts in place of those in tokenizer.json, as an object by stage. Often it is empty.
OrderedJson stages_of_tokenizer_class(const Checkpoint& checkpoint);

/// The name of the tokenizer's class, if transformers would rebuild the pipeline and the generic class cannot stand in,
/// as for MBart's, which handles language codes. Else empty.
std::string binding_tokenizer_class(const Checkpoint& checkpoint);

/// Whether Qwen2Tokenizer, which transformers forces on any qwen2 model, would run `spec` as it is written.
bool fits_qwen2_class(const TokenizerSpec& spec);

/// The text of a token that a config gives as a string, or as an object with "content". Empty for anything else.
template <class AnyJson>
std::string configured_token(const AnyJson& token) {
  const auto& content = token.contains("content") ? token["content"] : token;
  return content.is_string() ? content.template get<std::string>() : "";
}

/// Those of a folder's files.
std::map<std::string, Bytes> tokenizer_files_of(const Checkpoint& folder);

}  // namespace tokengraft
