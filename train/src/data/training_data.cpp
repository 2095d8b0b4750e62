#include "tokengraft/train/training_data.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/examples.h"

#include "data/fingerprint.h"
#include "data/sentence_examples.h"
#include "data/shuffle.h"
#include "data/token_file.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kDefaultSeqLen = 512;
constexpr std::size_t kOpenSequences = 16;

constexpr std::int64_t kLongestExample = (std::int64_t{1} << 23) - 1;
constexpr std::int64_t kMaxMixedExamples = std::int64_t{1} << 28;
constexpr std::size_t kShownExamples = 3;

/// Of an example in the token file.
struct Place {
  std::uint64_t begin : 40;
  std::uint64_t size : 23;
  std::uint64_t overlaps : 1;  ///< Its first token is the last of the window before it.
};

/// What was read of one data path.
struct Source {
  std::size_t first = 0;  ///< Among the examples.
  std::size_t examples = 0;
  double tokens = 0;
};

/// What a file of pairs offers as negatives.
struct Contrasts {
  std::string first_without_negative;  ///< The place of the first pair that brings none of its own.
  bool has_negatives = false;
  std::optional<std::pair<std::uint64_t, std::uint64_t>> first;  ///< The keys of its anchor and positive.
  bool anchors_differ = false;
  bool positives_differ = false;

  void add(const SentenceExample& pair, const SentenceExamples& reader) {
    const auto texts = texts_of_pair(pair.tokens);
    const auto positive = text_key(texts[1]);
    const bool brings_one = std::ranges::any_of(std::span(texts).subspan(2), [&](const auto& ids) {
      return text_key(ids) != positive && text_key(ids) != pair.anchor_key;
    });
    has_negatives = has_negatives || brings_one;
    if (!brings_one && first_without_negative.empty()) first_without_negative = reader.place(pair.line);
    if (!first) first = {pair.anchor_key, positive};
    anchors_differ = anchors_differ || pair.anchor_key != first->first;
    positives_differ = positives_differ || positive != first->second;
  }
};

}  // namespace

struct TrainingData::Store {
  std::int64_t seq_len = 0;
  std::uint64_t seed = 0;
  TokenFile tokens;
  std::int64_t max_len = 0;
  std::deque<Place> examples;            ///< Once packed, sequence by sequence.
  std::deque<std::uint32_t> ends = {0};  ///< Sequence i has examples [ends[i], ends[i + 1]).
  std::vector<Source> sources;
  std::vector<std::int64_t> occurrences;  ///< By id.
  std::map<std::int64_t, std::int64_t> lengths;
  std::vector<ShownExample> shown;
  DataCounts counts;
  Fingerprint fingerprint;
  std::string first_truncated;
  std::string first_skipped;
  std::string first_without_turns;
  bool revised = false;
  bool revised_again = false;
  DataUse use = DataUse::language;
  bool has_pairs = false;
  Contrasts contrasts;
  std::deque<std::pair<std::uint64_t, std::uint64_t>> anchor_keys;  ///< By where the pair begins in `tokens`.
  std::string name;                                                 ///< Of the data, for messages.
  std::optional<Masking> masking;

  /// A decoder does not run on the last token.
  [[nodiscard]] std::int64_t unread_tokens() const { return has_pairs || masking ? 0 : 1; }

  void count(Place place, std::span<const StoredToken> example) {
    examples.push_back(place);
    fingerprint.add(example.size()).add(std::as_bytes(example));
    for (const auto token : example.subspan(place.overlaps)) ++occurrences[token.id];
    ++lengths[std::ssize(example)];
    ++counts.examples;
    counts.tokens += std::ssize(example) - unread_tokens();
    counts.labels += has_pairs ? 1 : std::ranges::count_if(example.subspan(unread_tokens()), [](StoredToken token) {
      return token.scored != 0;
    });
  }

  /// Tokens after the last label could teach nothing, and are left out. Returns false if there is no label.
  bool add(std::span<const StoredToken> example, bool overlaps, const ExampleReader& reader, std::int64_t line) {
    while (example.size() > 1 && example.back().scored == 0) example = example.first(example.size() - 1);
    if (example.size() > 1) keep(example, overlaps, reader, line);
    return example.size() > 1;
  }

  template <class Reader>
  void keep(std::span<const StoredToken> example, bool overlaps, const Reader& reader, std::int64_t line) {
    auto& source = sources[reader.source()];
    if (source.examples++ == 0) source.first = examples.size();
    source.tokens += static_cast<double>(example.size() - 1);
    count({static_cast<std::uint64_t>(tokens.append(example)), example.size(), overlaps ? 1U : 0U}, example);
    if (source.examples > kShownExamples) return;
    auto& seen = shown.emplace_back(ShownExample{reader.place(line)});
    for (const auto token : example) {
      seen.scored.push_back(token.scored != 0 && !seen.ids.empty());
      seen.ids.push_back(token.id);
    }
  }

  /// An answer needs its prompt, so such an example is not cut into windows. A long one gets a sequence to itself.
  bool add_whole(std::span<const StoredToken> example, const ExampleReader& reader, std::int64_t line) {
    const auto is_scored = [](StoredToken token) { return token.scored != 0; };
    const auto kept = std::min(std::ssize(example), max_len);
    if (std::ranges::any_of(example.subspan(kept), is_scored) && counts.truncated++ == 0)
      first_truncated = reader.place(line);
    revised = revised || (kept > seq_len && std::ranges::any_of(example.subspan(seq_len), is_scored));
    return add(example.first(kept), false, reader, line);
  }

  /// Takes the full windows from a text, and the rest too if it has ended. Each window starts with the last token of
  /// the one before, so all are scored. Returns whether the text has given any.
  bool add_windows(std::vector<StoredToken>& text, const Example& piece, bool has_given, const ExampleReader& reader) {
    revised = revised || (!piece.plain_text && std::ssize(text) > seq_len);
    std::int64_t begin = 0;
    for (; std::ssize(text) - begin > seq_len; begin += seq_len)
      has_given = add(std::span(text).subspan(begin, seq_len + 1), has_given, reader, piece.line) || has_given;
    text.erase(text.begin(), text.begin() + begin);
    return (!piece.is_partial && add(text, has_given, reader, piece.line)) || has_given;
  }

  void read(ExampleReader& reader, const std::function<void(double)>& on_progress) {
    std::vector<StoredToken> held;
    bool has_given = false;
    while (const auto example = reader.next()) {
      for (std::size_t i = 0; i < example->ids.size(); ++i)
        held.push_back({static_cast<std::uint32_t>(example->ids[i]), example->scored[i] ? 1U : 0U,
                        static_cast<std::uint32_t>(example->part(i))});
      if (first_without_turns.empty() && example->lacks_turns()) first_without_turns = reader.place(example->line);
      revised = revised || example->revised;
      revised_again = revised_again || example->revised_again;
      const bool is_text = example->turns.empty() && !example->is_masked;
      has_given = is_text ? add_windows(held, *example, has_given, reader) : add_whole(held, reader, example->line);
      if (on_progress) on_progress(reader.progress());
      if (example->is_partial) continue;
      if (!std::exchange(has_given, false) && counts.skipped++ == 0) first_skipped = reader.place(example->line);
      held.clear();
    }
    tokens.flush();
  }

  void read(SentenceExamples& reader, const std::function<void(double)>& on_progress) {
    max_len = reader.max_len();
    while (const auto example = reader.next()) {
      if (example->truncated && counts.truncated++ == 0) first_truncated = reader.place(example->line);
      if (example->tokens.empty() && counts.skipped++ == 0) first_skipped = reader.place(example->line);
      if (!example->tokens.empty()) keep(example->tokens, false, reader, example->line);
      if (!example->tokens.empty() && use == DataUse::pairs) {
        anchor_keys.emplace_back(std::uint64_t{examples.back().begin}, example->anchor_key);
        contrasts.add(*example, reader);
      }
      revised_again = revised_again || example->revised;
      if (on_progress) on_progress(reader.progress());
    }
    tokens.flush();
  }

  [[nodiscard]] SentenceExample pair_at(Place place) const {
    const auto key = std::ranges::lower_bound(anchor_keys, std::pair(std::uint64_t{place.begin}, std::uint64_t{0}));
    return {.tokens = tokens.read(place.begin, place.size), .anchor_key = key == anchor_keys.end() ? 0 : key->second};
  }

  /// A sequence of pairs is one example.
  [[nodiscard]] Batch batch_of_pairs(std::span<const std::int64_t> sequences) const {
    std::vector<SentenceExample> pairs;
    std::set<std::uint64_t> taken;
    for (const auto sequence : sequences) {
      const auto place = examples[sequence];
      if (use != DataUse::pairs || taken.insert(std::uint64_t{place.begin}).second) pairs.push_back(pair_at(place));
    }
    // The end of an epoch may leave one pair alone. It borrows the next one's positive as its negative.
    if (use == DataUse::pairs && pairs.size() == 1 && texts_of_pair(pairs[0].tokens).size() == 2) {
      std::ranges::copy_if(pair_at(examples[(sequences[0] + 1) % examples.size()]).tokens,
                           std::back_inserter(pairs[0].tokens), [](StoredToken token) { return token.scored != 0; });
    }
    return pair_batch(pairs);
  }

  /// Repeats examples until each source has its share. The one that is richest for its share is read once.
  void mix(const std::vector<double>& shares, const DataFiles& files) {
    double scale = 0;
    for (std::size_t i = 0; i < shares.size(); ++i) {
      if (sources[i].examples == 0)
        fail(ErrorKind::usage, files.source_name(i), " has nothing to learn, so `mix` cannot give it a share.");
      scale = std::max(scale, sources[i].tokens / shares[i]);
    }
    for (std::size_t i = 0; i < shares.size(); ++i) {
      const auto& source = sources[i];
      if (scale * shares[i] / source.tokens * static_cast<double>(source.examples) > kMaxMixedExamples)
        fail(ErrorKind::limit, "`mix` would repeat ", files.source_name(i), " past the limit of ", kMaxMixedExamples,
             " examples.");
      const auto first = examples.begin() + static_cast<std::ptrdiff_t>(source.first);
      std::vector<Place> own(first, first + static_cast<std::ptrdiff_t>(source.examples));
      shuffle_items(own, seed);
      auto missing = scale * shares[i] - source.tokens;
      for (std::size_t next = 0; missing > static_cast<double>(own[next].size) / 2; next = (next + 1) % own.size()) {
        count(own[next], tokens.read(own[next].begin, own[next].size));
        missing -= static_cast<double>(own[next].size - 1);
      }
    }
  }

  /// First fit among a few open sequences: nearly as tight as sorting by length, and the order stays random.
  void pack() {
    struct Sequence {
      std::vector<Place> members;
      std::int64_t size = 0;
    };
    std::vector<Sequence> open;
    const auto close = [&](std::vector<Sequence>::iterator sequence) {
      // In place: no more have been closed than have been taken.
      std::ranges::copy(sequence->members, examples.begin() + static_cast<std::ptrdiff_t>(ends.back()));
      ends.push_back(ends.back() + static_cast<std::uint32_t>(sequence->members.size()));
      open.erase(sequence);
    };
    shuffle_items(examples, seed);
    for (const Place example : examples) {
      auto home = std::ranges::find_if(
          open, [&](const auto& one) { return !has_pairs && one.size + std::int64_t{example.size} <= seq_len; });
      if (home == open.end()) {
        if (open.size() == kOpenSequences) close(std::ranges::max_element(open, {}, &Sequence::size));
        home = open.emplace(open.end());
      }
      home->members.push_back(example);
      home->size += example.size;
    }
    while (!open.empty()) close(open.begin());
  }

  void report() const {
    if (counts.truncated > 0) {
      warn(concat("Truncated ", counts.truncated, " of ", counts.examples + counts.skipped, " records to ", max_len,
                  " tokens, which is all that the model's context or `max_len` allows. The first is ", first_truncated,
                  "."));
    }
    if (counts.examples == 0) {
      fail(ErrorKind::usage, name,
           " has nothing to learn: no text, pair, completion or assistant's reply, and no two ids in a row, within the "
           "first ",
           max_len, " tokens of a record.");
    }
    if (counts.skipped > 0) {
      warn(concat("Skipped ", counts.skipped, " of ", counts.examples + counts.skipped,
                  " records with nothing to learn. The first is ", first_skipped, "."));
    }
  }
};

std::int64_t DataOptions::seq_len_for(std::int64_t context) const {
  const auto length = seq_len.value_or(std::min(context, kDefaultSeqLen));
  if (length < 2 || length > context)
    fail(ErrorKind::usage, "`seq_len` must be from 2 to ", context, ", the model's context.");
  return length;
}

TrainingData::TrainingData(const DataFiles& files, const Checkpoint& checkpoint, const DecoderConfig& model,
                           const DataOptions& options) {
  auto store = std::make_shared<Store>();
  store->seq_len = options.seq_len_for(model.context);
  store->seed = options.seed;
  store->max_len = options.max_len.value_or(std::min(model.context, kLongestExample));
  if (store->max_len < 2 || store->max_len > std::min(model.context, kLongestExample))
    fail(ErrorKind::usage, "`max_len` must be from 2 to ", std::min(model.context, kLongestExample),
         ", the model's context.");
  const auto is_share = [](double share) { return std::isfinite(share) && share > 0; };
  if (!options.mix.empty() &&
      (options.mix.size() != files.source_count() || !std::ranges::all_of(options.mix, is_share)))
    fail(ErrorKind::usage, "`mix` takes a share above 0 for each of the ", files.source_count(), " `data`, as in 3,1.");
  store->occurrences.resize(model.vocab_size);
  store->sources.resize(files.source_count());
  store->revised = options.was_misread;
  store->use = options.use;
  store->name = files.source_count() == 1 ? files.source_name(0) : "The data";
  store->has_pairs = options.use != DataUse::language;
  if (model.encoder && !store->has_pairs) store->masking.emplace(checkpoint, model);
  if (model.encoder || store->has_pairs) {
    SentenceExamples reader(files, checkpoint, model, options);
    store->read(reader, options.on_progress);
  } else {
    ExampleReader reader(files, checkpoint, model.vocab_size, {.for_training = true});
    store->read(reader, options.on_progress);
  }
  store->report();
  store->mix(options.mix, files);

  store->pack();
  store->fingerprint.add(store->seq_len).add(store->seed);
  store_ = std::move(store);
}

std::int64_t TrainingData::size() const { return std::ssize(store_->ends) - 1; }
DataUse TrainingData::use() const { return store_->use; }
const DataCounts& TrainingData::counts() const { return store_->counts; }
std::int64_t TrainingData::seq_len() const { return store_->seq_len; }
const std::vector<ShownExample>& TrainingData::first_examples() const { return store_->shown; }
const std::map<std::int64_t, std::int64_t>& TrainingData::lengths() const { return store_->lengths; }
bool TrainingData::revised() const { return store_->revised; }
bool TrainingData::revised_again() const { return store_->revised_again; }

std::int64_t TrainingData::occurrences(std::int64_t id) const {
  return id >= 0 && id < std::ssize(store_->occurrences) ? store_->occurrences[id] : 0;
}

TrainingData::operator BatchSource() const {
  // With masking, an item's number also tells its epoch.
  const auto stride = store_->masking ? size() : 0;
  const auto batch_of = [*this, stride](std::span<const std::int64_t> items) {
    if (stride == 0 || items.empty()) return batch(items);
    std::vector<std::int64_t> sequences;
    for (const auto item : items) sequences.push_back(item % stride);
    return batch(sequences, items.front() / stride);
  };
  const auto order_of = [*this, stride](std::int64_t epoch) {
    auto items = order(epoch);
    for (auto& item : items) item += epoch * stride;
    return items;
  };
  return {size(), batch_of, order_of, {{"data", concat(std::hex, store_->fingerprint.value)}, {"seq_len", seq_len()}}};
}

void TrainingData::require_fit(const Decoder& model, const AdapterChoice& adapter) const {
  if (model.schedule({adapter}) && !store_->first_without_turns.empty())
    fail_without_turns(store_->first_without_turns);
}

void TrainingData::require_negatives(std::int64_t batch_size) const {
  if (use() != DataUse::pairs) return;
  const auto& contrasts = store_->contrasts;
  if (!contrasts.has_negatives && !(contrasts.anchors_differ && contrasts.positives_differ)) {
    fail(ErrorKind::usage, store_->name, " has only one ", contrasts.positives_differ ? "anchor" : "positive",
         ", so nothing can serve as a negative and the loss would be 0. Give more pairs, or give them a \"negative\".");
  }
  if (batch_size == 1 && !contrasts.first_without_negative.empty()) {
    fail(ErrorKind::usage, "A pair's negatives are the other texts of its batch, and ",
         contrasts.first_without_negative,
         " has none of its own, so with `batch_size` 1 its loss would be 0. Raise `batch_size`; `chunk_tokens` "
         "bounds the memory.");
  }
}

std::vector<std::int64_t> TrainingData::order(std::int64_t epoch) const {
  return epoch_order(size(), store_->seed, epoch);
}

Batch TrainingData::batch(std::span<const std::int64_t> sequences, std::int64_t epoch) const {
  for (const auto sequence : sequences) {
    if (sequence < 0 || sequence >= size())
      fail(ErrorKind::usage, "There is no sequence ", sequence, " among the data's ", size(), ".");
  }
  if (has_pairs()) return store_->batch_of_pairs(sequences);
  std::vector<std::vector<std::int64_t>> inputs;
  std::vector<std::int64_t> labels;
  std::vector<TokenPart> parts;
  for (const auto sequence : sequences) {
    for (auto i = store_->ends[sequence]; i < store_->ends[sequence + 1]; ++i) {
      const auto tokens = store_->tokens.read(store_->examples[i].begin, store_->examples[i].size);
      if (store_->masking)
        inputs.push_back(
            store_->masking->apply(tokens, Fingerprint().add(store_->seed).add(epoch).add(i).value, labels));
      if (store_->unread_tokens() == 0) continue;
      auto& input = inputs.emplace_back();
      for (std::size_t next = 1; next < tokens.size(); ++next) {
        input.push_back(tokens[next - 1].id);
        parts.push_back(static_cast<TokenPart>(tokens[next - 1].part));
        labels.push_back(tokens[next].scored != 0 ? std::int64_t{tokens[next].id} : kNoLabel);
      }
    }
  }
  Batch batch{PackedTokens::pack(inputs), at::tensor(labels)};
  batch.tokens.parts = std::move(parts);
  return batch;
}

}  // namespace tokengraft
