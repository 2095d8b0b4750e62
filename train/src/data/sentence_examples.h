#pragma once

#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/train/training_data.h"

#include "data/token_file.h"

// What the tasks of embedding models share.
namespace tokengraft {

using Sentences = std::vector<SentenceTokenizer::Ids>;

/// Texts end to end, each with `part` set in its last token, and all but the first `scored`. Empty if one of them is.
std::vector<StoredToken> stored_texts(const Sentences& texts);
Sentences texts_in(std::span<const StoredToken> stored);

/// Equal for equal ids.
std::uint64_t text_key(std::span<const std::int64_t> ids);

/// Each of `pairs` is an anchor, its positive and any negatives.
Batch pair_batch(std::vector<Sentences> pairs);

/// Throws unless the line is text.
void require_text(const Document& line, const LineReader& reader);

/// Throws unless the record is a pair, with a score or without one.
void require_pair(const Document& record, const LineReader& reader, bool scored);

[[noreturn]] void refuse_equal_scores(const std::string& data);

/// Throws, naming the token, if one has an id from `rows` up.
void require_rows(std::span<const StoredToken> example, const SentenceTokenizer& tokenizer, std::int64_t rows,
                  const LineReader& reader, std::int64_t line);

}  // namespace tokengraft
