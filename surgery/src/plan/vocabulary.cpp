#include "tokengraft/surgery/vocabulary.h"

#include <algorithm>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/surgery/architecture.h"

#include "architectures/model_config.h"

namespace tokengraft {
namespace {

std::string spelling_of(const TokenizerSpec& spec, const std::string& text) {
  if (find_step(spec, "decoder", "ByteLevel") != nullptr) return to_byte_level(text);
  std::string spelling;
  for (const char c : text) spelling += c == ' ' ? std::string("▁") : std::string(1, c);
  return spelling;
}

std::optional<std::int64_t> find_id(const TokenizerSpec& spec, const std::string& spelling) {
  if (const auto token = std::ranges::find(spec.added_tokens, spelling, &AddedToken::content);
      token != spec.added_tokens.end())
    return token->id;
  if (const auto entry = std::ranges::find(spec.vocab, spelling, &VocabEntry::text); entry != spec.vocab.end())
    return entry->id;
  return std::nullopt;
}

}  // namespace

Vocabulary Vocabulary::of(const Checkpoint& checkpoint, const TableHints& hints) {
  const auto rows = checkpoint.tensor(find_input_table(checkpoint, hints).name).shape()[0];
  Vocabulary vocabulary{rows, load_tokenizer_spec(checkpoint), special_token_roles(checkpoint), hints,
                        tokenizer_files_of(checkpoint)};
  vocabulary.model = checkpoint;
  if (!vocabulary.tokenizer) return vocabulary;
  vocabulary.binding_class = binding_tokenizer_class(checkpoint);
  vocabulary.class_stages = stages_of_tokenizer_class(checkpoint);
  for (const auto& item : configured_token_ids(checkpoint)) vocabulary.configured_ids.push_back(item.second);
  const auto preparation = TextPreparation::of(checkpoint);
  vocabulary.lower_case = preparation.lower_case;
  for (const auto& [name, prompt] : preparation.prompts) {
    if (!prompt.empty()) vocabulary.prompts.push_back(prompt);
  }
  const auto config = checkpoint.config();
  if (has_trait(config, Trait::pools_at_largest_id)) vocabulary.tail = vocabulary.token_rows() - 1;
  if (has_trait(config, Trait::marks_by_id_after_end))
    vocabulary.tail =
        find_id(*vocabulary.tokenizer, vocabulary.roles.contains("eos") ? vocabulary.roles["eos"] : "<|endoftext|>");
  return vocabulary;
}

TokenizerSpec Vocabulary::as_run(TokenizerSpec spec) const {
  if (lower_case) spec.lower_case_first();
  return spec;
}

std::int64_t Vocabulary::token_rows() const { return tokenizer ? std::min(rows, tokenizer->id_count()) : rows; }

std::int64_t Vocabulary::id_of(const std::string& token) const {
  if (!tokenizer) fail(ErrorKind::not_found, "The model has no tokenizer in which to look up ", in_quotes(token), ".");
  auto id = find_id(*tokenizer, token);
  if (!id) id = find_id(*tokenizer, spelling_of(*tokenizer, token));
  if (!id) fail(ErrorKind::not_found, in_quotes(token), " is not one token of this vocabulary.");
  if (*id >= rows)
    fail(ErrorKind::mismatch, in_quotes(token), " has id ", *id, ", but the table has only ", rows, " rows.");
  return *id;
}

}  // namespace tokengraft
