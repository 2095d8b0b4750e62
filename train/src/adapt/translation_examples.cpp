#include "adapt/translation_examples.h"

#include <random>

#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/without_space.h"

namespace tokengraft {
namespace {

/// Of each hundred new tokens, and then again of their parts.
constexpr std::uint64_t kSplitPercent = 15;

}  // namespace

TranslationExamples::TranslationExamples(const DataFiles& files, const Checkpoint& base, const Checkpoint& teacher,
                                         const DecoderConfig& model, const DataOptions& options)
    : ExampleStore(files, model, options,
                   {.packs = false, .varies_by_epoch = true, .has_labels = false, .sides = {"translation", "source"}}) {
  const EmbedOptions reading{.max_len = options.max_len ? options.max_len : options.seq_len};
  const SentenceTokenizer now(base, model.context, reading);
  const SentenceTokenizer before(teacher, model.context, reading);
  max_len = now.max_len();
  LineReader reader(files);
  while (const auto record = reader.next()) {
    const auto line = record->line;
    const auto translation = now.encode({&record->prompt, 1});
    const auto source = before.encode({&record->text, 1});
    if (translation.truncated + source.truncated > 0) note_truncated(reader, line);
    if (options.on_progress) options.on_progress(reader.progress());
    const auto& old_cut = source.documents[0];
    const auto tokens = stored_texts({translation.documents[0], old_cut});
    if (tokens.empty() || has_blank_side(*record)) {
      note_skipped(reader, line);
      continue;
    }
    require_rows(tokens, now, model.vocab_size, reader, line);
    keep(tokens, reader, line);
    const auto new_cut = now.encode({&record->text, 1}).documents[0];
    if (new_cut != old_cut) keep(stored_texts({new_cut, old_cut}), reader, line);
  }
  finish(files, options);
  find_splits(base, now.tokenizer(), before.tokenizer());
  for (const auto& [id, split] : splits_) {
    if (occurrences.at(id) > 0) note_parts_of(id);
  }
}

void TranslationExamples::find_splits(const Checkpoint& base, const Tokenizer& now, const Tokenizer& before) {
  const auto mark = load_tokenizer_spec(base).value().pipeline["model"]["continuing_subword_prefix"];
  const auto inner = mark.is_string() ? mark.get<std::string>() : "";
  const auto first_new = before.id_count();
  for (auto id = first_new; id < now.id_count(); ++id) {
    const auto text = now.token_of(id).value_or("");
    for (auto size = text.size(); size-- > 1 && !splits_.contains(id);) {
      const auto stem = now.id_of(text.substr(0, size));
      const auto ending = now.id_of(inner + std::string(text.substr(size)));
      if (stem && *stem >= first_new && ending) splits_[id] = {*stem, *ending};
    }
  }
}

void TranslationExamples::note_parts_of(std::int64_t id) {
  const auto split = splits_.find(id);
  if (split == splits_.end()) return;
  for (const auto part : {split->second.stem, split->second.ending}) {
    if (occurrences.at(part) > 0) continue;
    occurrences[part] = 1;
    note_parts_of(part);
  }
}

std::optional<std::int64_t> TranslationExamples::stem_of(std::int64_t id) const {
  const auto split = splits_.find(id);
  return split == splits_.end() ? std::nullopt : std::optional(split->second.stem);
}

SentenceTokenizer::Ids TranslationExamples::with_splits(SentenceTokenizer::Ids ids, std::uint64_t draw) const {
  std::mt19937_64 random(draw);
  for (std::int64_t place = 0; place < std::ssize(ids) && std::ssize(ids) < max_len;) {
    const auto split = splits_.find(ids[place]);
    if (split == splits_.end() || random() % 100 >= kSplitPercent) {
      ++place;
      continue;
    }
    ids[place] = split->second.stem;
    ids.insert(ids.begin() + place + 1, split->second.ending);
  }
  return ids;
}

Batch TranslationExamples::batch(std::span<const std::int64_t> sequences, std::int64_t epoch) const {
  std::vector<Sentences> pairs;
  for (const auto sequence : sequences) {
    auto& translation = pairs.emplace_back(texts_in(tokens_of(sequence))).front();
    translation = with_splits(std::move(translation), Fingerprint().add(seed).add(epoch).add(sequence).value);
  }
  return pair_batch(std::move(pairs));
}

bool has_blank_side(const Document& record) {
  return without_space(record.prompt).empty() || without_space(record.text).empty();
}

}  // namespace tokengraft
