#include "tokengraft/train/training_data.h"

#include <algorithm>
#include <numeric>
#include <random>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/examples.h"

#include "loop/fingerprint.h"
#include "loop/token_file.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kDefaultSeqLen = 512;
constexpr std::size_t kOpenSequences = 16;

struct Place {
  std::int64_t begin = 0;
  std::int64_t size = 0;
};

/// std::shuffle differs between standard libraries.
template <class Item>
void shuffle(std::vector<Item>& items, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  for (auto left = items.size(); left > 1; --left) std::swap(items[left - 1], items[random() % left]);
}

}  // namespace

struct TrainingData::Store {
  std::int64_t seq_len = 0;
  std::uint64_t seed = 0;
  TokenFile tokens;
  std::vector<Place> examples;          ///< Once packed, sequence by sequence.
  std::vector<std::size_t> ends = {0};  ///< Sequence i has examples [ends[i], ends[i + 1]).
  std::vector<bool> seen;               ///< By id.
  DataCounts counts;
  Fingerprint fingerprint;
  std::int64_t first_truncated = 0;
  std::int64_t first_skipped = 0;
  std::string first_without_turns;

  /// Tokens after the last label could teach nothing, and are left out. Returns false if there is no label.
  bool add(std::span<const StoredToken> example) {
    while (example.size() > 1 && example.back().scored == 0) example = example.first(example.size() - 1);
    if (example.size() < 2) return false;
    examples.push_back({tokens.append(example), std::ssize(example)});
    fingerprint.add(example.size()).add(std::as_bytes(example));
    for (const auto token : example) seen[token.id] = true;
    ++counts.examples;
    counts.tokens += std::ssize(example) - 1;
    counts.labels += std::ranges::count_if(example.subspan(1), [](StoredToken token) { return token.scored != 0; });
    return true;
  }

  void add_line(std::span<const StoredToken> line, std::int64_t number) {
    const auto kept = std::min(std::ssize(line), seq_len);
    const bool cut = std::ranges::any_of(line.subspan(kept), [](StoredToken token) { return token.scored != 0; });
    if (cut && counts.truncated++ == 0) first_truncated = number;
    if (!add(line.first(kept)) && counts.skipped++ == 0) first_skipped = number;
  }

  /// Takes the full windows from a plain text. Each starts with the last token of the one before, so all are scored.
  void add_windows(std::vector<StoredToken>& text) {
    std::int64_t begin = 0;
    for (; std::ssize(text) - begin > seq_len; begin += seq_len) add(std::span(text).subspan(begin, seq_len + 1));
    text.erase(text.begin(), text.begin() + begin);
  }

  void read(ExampleReader& reader, const std::function<void(double)>& on_progress) {
    std::vector<StoredToken> held;
    while (const auto example = reader.next()) {
      for (std::size_t i = 0; i < example->ids.size(); ++i)
        held.push_back({static_cast<std::uint32_t>(example->ids[i]), example->scored[i] ? 1U : 0U,
                        static_cast<std::uint32_t>(example->part(i))});
      if (first_without_turns.empty() && example->lacks_turns()) first_without_turns = reader.place(example->line);
      if (example->plain_text) {
        add_windows(held);
      } else {
        add_line(held, example->line);
        held.clear();
      }
      if (on_progress) on_progress(reader.progress());
    }
    add(held);
    tokens.flush();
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
      ends.push_back(ends.back() + sequence->members.size());
      open.erase(sequence);
    };
    shuffle(examples, seed);
    for (const Place example : examples) {
      auto home = std::ranges::find_if(open, [&](const auto& one) { return one.size + example.size <= seq_len; });
      if (home == open.end()) {
        if (open.size() == kOpenSequences) close(std::ranges::max_element(open, {}, &Sequence::size));
        home = open.emplace(open.end());
      }
      home->members.push_back(example);
      home->size += example.size;
    }
    while (!open.empty()) close(open.begin());
  }

  void report(const std::string& name) const {
    if (counts.truncated > 0) {
      warn(concat(name, ": truncated ", counts.truncated, " of ", counts.examples + counts.skipped, " lines to ",
                  seq_len, " tokens, first line ", first_truncated, ". Raise --seq-len to learn their ends."));
    }
    if (counts.examples == 0) {
      fail(ErrorKind::usage, name, " has nothing to learn: no text, completion or assistant's reply, and no two ids ",
           "in a row, within the first ", seq_len, " tokens of a line.");
    }
    if (counts.skipped > 0) {
      warn(concat(name, ": skipped ", counts.skipped, " of ", counts.examples + counts.skipped,
                  " lines with nothing to learn, first line ", first_skipped, "."));
    }
  }
};

std::int64_t DataOptions::seq_len_for(std::int64_t context) const {
  const auto length = seq_len.value_or(std::min(context, kDefaultSeqLen));
  if (length < 2 || length > context)
    fail(ErrorKind::usage, "--seq-len must be from 2 to ", context, ", the model's context.");
  return length;
}

TrainingData::TrainingData(const std::filesystem::path& file, const Checkpoint& checkpoint, const DecoderConfig& model,
                           const DataOptions& options) {
  auto store = std::make_shared<Store>();
  store->seq_len = options.seq_len_for(model.context);
  store->seed = options.seed;
  store->seen.resize(model.vocab_size);
  ExampleReader reader(file, checkpoint, model.vocab_size, {.for_training = true});
  store->read(reader, options.on_progress);
  store->report(in_quotes(file.string()));
  store->pack();
  store->fingerprint.add(store->seq_len).add(store->seed);
  store_ = std::move(store);
}

std::int64_t TrainingData::size() const { return std::ssize(store_->ends) - 1; }
const DataCounts& TrainingData::counts() const { return store_->counts; }
std::int64_t TrainingData::seq_len() const { return store_->seq_len; }
bool TrainingData::holds(std::int64_t id) const { return id >= 0 && id < std::ssize(store_->seen) && store_->seen[id]; }
std::uint64_t TrainingData::fingerprint() const { return store_->fingerprint.value; }

void TrainingData::require_turns() const {
  if (!store_->first_without_turns.empty()) fail_without_turns(store_->first_without_turns);
}

std::vector<std::int64_t> TrainingData::order(std::int64_t epoch) const {
  std::vector<std::int64_t> sequences(size());
  std::iota(sequences.begin(), sequences.end(), 0);
  shuffle(sequences, Fingerprint().add(store_->seed).add(epoch).value);
  return sequences;
}

Batch TrainingData::batch(std::span<const std::int64_t> sequences) const {
  std::vector<std::vector<std::int64_t>> inputs;
  std::vector<std::int64_t> labels;
  std::vector<TokenPart> parts;
  for (const auto sequence : sequences) {
    if (sequence < 0 || sequence >= size())
      fail(ErrorKind::usage, "There is no sequence ", sequence, " among the data's ", size(), ".");
    for (auto i = store_->ends[sequence]; i < store_->ends[sequence + 1]; ++i) {
      const auto tokens = store_->tokens.read(store_->examples[i].begin, store_->examples[i].size);
      auto& input = inputs.emplace_back();
      for (std::size_t next = 1; next < tokens.size(); ++next) {
        input.push_back(tokens[next - 1].id);
        parts.push_back(static_cast<TokenPart>(tokens[next - 1].part));
        labels.push_back(tokens[next].scored != 0 ? std::int64_t{tokens[next].id} : kNoLabel);
      }
    }
  }
  return {PackedTokens::pack(inputs), at::tensor(labels), std::move(parts)};
}

}  // namespace tokengraft
