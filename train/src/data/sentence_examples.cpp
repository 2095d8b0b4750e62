#include "data/sentence_examples.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "data/fingerprint.h"

namespace tokengraft {

std::vector<StoredToken> stored_texts(const Sentences& texts) {
  std::vector<StoredToken> tokens;
  for (const auto& ids : texts) {
    if (ids.empty()) return {};
    const auto scored = tokens.empty() ? 0U : 1U;
    for (const auto id : ids) tokens.push_back({static_cast<std::uint32_t>(id), scored, 0});
    tokens.back().part = 1;
  }
  return tokens;
}

Sentences texts_in(std::span<const StoredToken> stored) {
  Sentences texts;
  SentenceTokenizer::Ids ids;
  for (const auto token : stored) {
    ids.push_back(token.id);
    if (token.part != 0) texts.push_back(std::exchange(ids, {}));
  }
  return texts;
}

std::uint64_t text_key(std::span<const std::int64_t> ids) { return Fingerprint().add(std::as_bytes(ids)).value; }

Batch pair_batch(std::vector<Sentences> pairs) {
  Sentences documents(2 * pairs.size());
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    for (std::size_t text = 0; text < pairs[i].size(); ++text)
      (text < 2 ? documents[text * pairs.size() + i] : documents.emplace_back()) = std::move(pairs[i][text]);
  }
  const auto tokens = PackedTokens::pack(documents);
  Batch batch{.tokens = tokens, .labels = at::full_like(tokens.ids, kNoLabel), .pairs = std::ssize(pairs)};
  for (const auto& ids : documents) batch.texts.push_back(text_key(ids));
  return batch;
}

void require_text(const Document& line, const LineReader& reader) {
  if (line.form == DocumentForm::pair) refuse_pair(reader.place(line.line));
  if (line.form == DocumentForm::text) return;
  fail(ErrorKind::usage, reader.place(line.line), R"( is not text. An embedding model learns from plain text, )",
       R"({"text"} records or {"anchor", "positive"} pairs: see `columns`.)");
}

void require_pair(const Document& record, const LineReader& reader, bool scored) {
  if (record.form == DocumentForm::pair && record.score.has_value() == scored) return;
  fail(ErrorKind::usage, reader.place(record.line), " is no ",
       scored ? R"({"sentence1", "sentence2", "score"})" : R"({"anchor", "positive"})",
       " pair, and such pairs go with no other form.",
       record.score ? " Scored pairs must be all of the data, the held-out data too, and in a file, not a pipe." : "");
}

void refuse_equal_scores(const std::string& data) {
  fail(ErrorKind::usage, data,
       " has no two pairs with different scores, so nothing says which are more alike. If all "
       "are matches, pass `columns` anchor=sentence1,positive=sentence2,score=.");
}

void require_rows(std::span<const StoredToken> example, const SentenceTokenizer& tokenizer, std::int64_t rows,
                  const LineReader& reader, std::int64_t line) {
  for (const auto token : example) {
    const std::int64_t id = token.id;
    if (id < rows) continue;
    fail(ErrorKind::mismatch, reader.place(line), " holds ",
         in_quotes(std::string(tokenizer.tokenizer().token_of(id).value_or(""))), ", whose id is ", id,
         ", but the model has ", rows, " rows. Run 'resize' first.");
  }
}

}  // namespace tokengraft
