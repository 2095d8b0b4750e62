#include "learn/token_stats.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"

#include "plan/spelling.h"

namespace tokengraft {

double TokenStats::tokens_per_word() const {
  return static_cast<double>(tokens) / static_cast<double>(std::max<std::int64_t>(words, 1));
}

TokenStats passage_stats(const TokenizerSpec& spec, const Passages& passages) {
  const Tokenizer tokenizer(spec);
  const Spelling spelling(spec);
  const auto unknown = spec.unknown_id();
  TokenStats stats;
  bool in_word = false;
  passages([&](const Passage& passage) {
    const auto ids = tokenizer.encode(spelling.text_of(passage), {.add_special_tokens = false});
    stats.tokens += std::ssize(ids);
    if (unknown) stats.unknown += std::ranges::count(ids, *unknown);
    stats.bytes += std::ssize(passage.text);
    in_word = in_word && passage.continues;
    for (const char byte : passage.text) {
      const bool is_space = byte == ' ' || (byte >= '\t' && byte <= '\r');
      stats.words += !is_space && !in_word ? 1 : 0;
      in_word = !is_space;
    }
  });
  return stats;
}

TokenStats token_stats(const Checkpoint& model, const Corpus& text) {
  const auto spec = load_tokenizer_spec(model);
  if (!spec) fail(ErrorKind::not_found, in_quotes(model.name), " has no tokenizer to count tokens with.");
  return passage_stats(*spec, passages_of(text));
}

Json json_of(const TokenStats& stats) {
  return {{"tokens", stats.tokens},
          {"words", stats.words},
          {"bytes", stats.bytes},
          {"tokens_per_word", stats.tokens_per_word()},
          {"unknown", stats.unknown}};
}

}  // namespace tokengraft
