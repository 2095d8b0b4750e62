#include "data/sentence_examples.h"

#include <algorithm>
#include <random>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"

#include "data/fingerprint.h"

namespace tokengraft {
namespace {

using Documents = std::vector<SentenceTokenizer::Ids>;

std::vector<StoredToken> stored_pair(const Documents& texts) {
  std::vector<StoredToken> tokens;
  for (const auto& ids : texts) {
    if (ids.empty()) return {};
    const auto scored = tokens.empty() ? 0U : 1U;
    for (const auto id : ids) tokens.push_back({static_cast<std::uint32_t>(id), scored, 0});
    tokens.back().part = 1;
  }
  return tokens;
}

EmbedOptions reading_of(const DecoderConfig& model, const DataOptions& options, TextRole role = TextRole::document) {
  if (options.use == DataUse::language) return {.prompt = "", .max_len = options.seq_len_for(model.context)};
  return {.max_len = options.max_len ? options.max_len : options.seq_len,
          .role = options.use == DataUse::pairs ? role : TextRole::any};
}

}  // namespace

std::uint64_t text_key(std::span<const std::int64_t> ids) { return Fingerprint().add(std::as_bytes(ids)).value; }

std::vector<SentenceTokenizer::Ids> texts_of_pair(std::span<const StoredToken> pair) {
  Documents texts;
  SentenceTokenizer::Ids ids;
  for (const auto token : pair) {
    ids.push_back(token.id);
    if (token.part != 0) texts.push_back(std::exchange(ids, {}));
  }
  return texts;
}

SentenceExamples::SentenceExamples(const DataFiles& data, const Checkpoint& checkpoint, const DecoderConfig& model,
                                   const DataOptions& options)
    : lines_(data),
      use_(options.use),
      rows_(model.vocab_size),
      tokenizer_(checkpoint, model.context, reading_of(model, options)) {
  if (use_ == DataUse::pairs) {
    anchor_tokenizer_.emplace(checkpoint, model.context, reading_of(model, options, TextRole::query));
    const auto usual = chosen_prompt(checkpoint, {});
    prompts_revised_ = anchor_tokenizer_->prompt() != usual || tokenizer_.prompt() != usual;
  }
  if (use_ != DataUse::respelled) return;
  if (!options.old_vocabulary) fail(ErrorKind::usage, "Respelled data needs `old_vocabulary`.");
  old_tokenizer_.emplace(*options.old_vocabulary, model.context, reading_of(model, options));
}

void SentenceExamples::require_rows(const SentenceExample& example) const {
  for (const auto token : example.tokens) {
    const std::int64_t id = token.id;
    if (id < rows_) continue;
    fail(ErrorKind::mismatch, place(example.line), " holds ",
         in_quotes(std::string(tokenizer_.tokenizer().token_of(id).value_or(""))), ", whose id is ", id,
         ", but the model has ", rows_, " rows. Run 'resize' first.");
  }
}

void SentenceExamples::add_windows(const Document& document) {
  const auto& tokenizer = tokenizer_.tokenizer();
  const auto ids = tokenizer.encode(document.text, {.add_special_tokens = false});
  const auto& before = tokenizer_.frame().first;
  for (auto rest = std::span(ids); !rest.empty();) {
    const auto window = rest.first(std::min<std::size_t>(rest.size(), tokenizer_.room()));
    rest = rest.subspan(window.size());
    auto& tokens = waiting_.emplace_back(SentenceExample{.line = document.line}).tokens;
    for (const auto id : tokenizer_.framed(window)) {
      const bool inside = tokens.size() >= before.size() && tokens.size() < before.size() + window.size();
      tokens.push_back({static_cast<std::uint32_t>(id), inside ? 1U : 0U, 0});
    }
  }
}

void SentenceExamples::add_pair(const Document& document) {
  std::vector texts{document.prompt, document.text};
  texts.insert(texts.end(), document.negatives.begin(), document.negatives.end());
  auto candidates = tokenizer_.encode(std::span(texts).subspan(1));
  const auto anchor = anchor_tokenizer_->encode(std::span(texts).first(1));
  auto& documents = candidates.documents;
  documents.insert(documents.begin(), anchor.documents.front());
  const bool reads_alike =
      anchor_tokenizer_->prompt() == tokenizer_.prompt() && anchor_tokenizer_->frame() == tokenizer_.frame();
  const auto key = text_key(reads_alike ? documents[0] : tokenizer_.encode(std::span(texts).first(1)).documents[0]);
  const bool is_whole = !document.prompt.empty() && !document.text.empty();
  waiting_.push_back({stored_pair(is_whole ? documents : Documents()), document.line,
                      anchor.truncated + candidates.truncated > 0, prompts_revised_, key});
}

void SentenceExamples::add_respelled(const Document& document) {
  const auto text = old_tokenizer_->kept_text(document.text);
  const Documents both{tokenizer_.encode({&text, 1}).documents[0], old_tokenizer_->encode({&text, 1}).documents[0]};
  if (both[0] != both[1]) waiting_.push_back({stored_pair(both), document.line});
}

std::optional<SentenceExample> SentenceExamples::next() {
  while (waiting_.empty()) {
    const auto document = lines_.next();
    if (!document) return std::nullopt;
    if (use_ != DataUse::pairs && document->form == DocumentForm::pair) refuse_pair(place(document->line));
    if (document->form != (use_ == DataUse::pairs ? DocumentForm::pair : DocumentForm::text)) {
      fail(
          ErrorKind::usage, place(document->line),
          use_ == DataUse::pairs
              ? R"( is no {"anchor", "positive"} pair, and pairs train alone.)"
              : R"( is not text. An embedding model learns from plain text, {"text"} records or {"anchor", "positive"} pairs: see `columns`.)");
    }
    if (use_ == DataUse::language) add_windows(*document);
    if (use_ == DataUse::pairs) add_pair(*document);
    if (use_ == DataUse::respelled) add_respelled(*document);
    for (auto& example : waiting_) example.revised = example.revised || document->revised_again;
  }
  auto example = std::move(waiting_.front());
  waiting_.pop_front();
  require_rows(example);
  return example;
}

Batch pair_batch(const std::vector<SentenceExample>& pairs) {
  Documents documents(2 * pairs.size());
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    auto texts = texts_of_pair(pairs[i].tokens);
    for (std::size_t text = 0; text < texts.size(); ++text)
      (text < 2 ? documents[text * pairs.size() + i] : documents.emplace_back()) = std::move(texts[text]);
  }
  std::vector<std::uint64_t> keys(documents.size());
  for (std::size_t i = 0; i < keys.size(); ++i)
    keys[i] = i < pairs.size() ? pairs[i].anchor_key : text_key(documents[i]);
  const auto tokens = PackedTokens::pack(documents);
  return {.tokens = tokens,
          .labels = at::full_like(tokens.ids, kNoLabel),
          .pairs = std::ssize(pairs),
          .texts = std::move(keys)};
}

Masking::Masking(const Checkpoint& checkpoint, const DecoderConfig& model) {
  if (!model.has_head) {
    fail(ErrorKind::unsupported,
         "Plain text trains an encoder through its masked-language head, and this model stores none. ",
         R"(Give {"anchor", "positive"} pairs, or use 'adapt' to teach it new tokens from text.)");
  }
  const auto tokenizer = load_tokenizer(checkpoint);
  const auto id = tokenizer.id_of(special_token_roles(checkpoint)["mask"]);
  if (!id)
    fail(ErrorKind::not_found, "The tokenizer has no mask token, which an encoder needs to learn from plain text.");
  mask_id_ = *id;
  id_count_ = std::min(tokenizer.id_count(), model.vocab_size);
}

std::vector<std::int64_t> Masking::apply(std::span<const StoredToken> example, std::uint64_t seed,
                                         std::vector<std::int64_t>& labels) const {
  std::mt19937_64 random(seed);
  auto left = std::ranges::count_if(example, [](StoredToken token) { return token.scored != 0; });
  auto wanted = std::max<std::int64_t>((15 * left + static_cast<std::int64_t>(random() % 100)) / 100, 1);
  std::vector<std::int64_t> ids;
  for (const auto token : example) {
    const bool chosen = token.scored != 0 && static_cast<std::int64_t>(random() % left--) < wanted;
    wanted -= chosen ? 1 : 0;
    labels.push_back(chosen ? std::int64_t{token.id} : kNoLabel);
    const auto tenth = chosen ? random() % 10 : 0;
    ids.push_back(tenth == 0   ? std::int64_t{token.id}
                  : tenth == 1 ? static_cast<std::int64_t>(random() % id_count_)
                               : mask_id_);
  }
  return ids;
}

}  // namespace tokengraft
