#include "data/example_store.h"

#include <algorithm>
#include <cmath>

#include "tokengraft/core/error.h"

#include "data/shuffle.h"

namespace tokengraft {
namespace {

constexpr std::size_t kOpenSequences = 16;
constexpr std::int64_t kLongestExample = (std::int64_t{1} << 23) - 1;
constexpr std::int64_t kMaxMixedExamples = std::int64_t{1} << 28;
constexpr std::size_t kShownExamples = 3;

}  // namespace

ExampleStore::ExampleStore(const DataFiles& files, const DecoderConfig& model, const DataOptions& options,
                           Layout chosen)
    : layout(std::move(chosen)),
      name(files.source_count() == 1 ? files.source_name(0) : "The data"),
      seq_len(options.seq_len_for(model.context)),
      max_len(options.max_len.value_or(std::min(model.context, kLongestExample))),
      seed(options.seed),
      occurrences(model.vocab_size),
      sources_(files.source_count()) {
  if (max_len < 2 || max_len > std::min(model.context, kLongestExample))
    fail(ErrorKind::usage, "`max_len` must be from 2 to ", std::min(model.context, kLongestExample),
         ", the model's context.");
  const auto is_share = [](double share) { return std::isfinite(share) && share > 0; };
  if (!options.mix.empty() &&
      (options.mix.size() != files.source_count() || !std::ranges::all_of(options.mix, is_share)))
    fail(ErrorKind::usage, "`mix` takes a share above 0 for each of the ", files.source_count(), " `data`, as in 3,1.");
}

bool ExampleStore::append(Tokens example, std::size_t path, bool overlaps) {
  if (std::ssize(example) > kLongestExample)
    fail(ErrorKind::limit, name, " has a record of over ", kLongestExample, " tokens. Lower `max_len`.");
  auto& source = sources_[path];
  if (source.examples++ == 0) source.first = examples.size();
  source.tokens += static_cast<double>(example.size() - 1);
  count({static_cast<std::uint64_t>(tokens_.append(example)), example.size(), overlaps ? 1U : 0U}, example);
  return source.examples <= kShownExamples;
}

void ExampleStore::count(Place place, Tokens example) {
  examples.push_back(place);
  fingerprint.add(example.size()).add(std::as_bytes(example));
  for (const auto token : example.subspan(place.overlaps)) ++occurrences[token.id];
  ++lengths[std::ssize(example)];
  ++counts.examples;
  counts.tokens += std::ssize(example) - layout.unread_tokens;
  counts.labels +=
      layout.has_labels ? std::ranges::count_if(example.subspan(layout.unread_tokens > 0 ? 1 : 0), is_scored) : 1;
}

void ExampleStore::finish(const DataFiles& files, const DataOptions& options) {
  tokens_.flush();
  report();
  mix(options.mix, files);
  pack();
  fingerprint.add(seq_len).add(seed);
}

/// Repeats examples until each source has its share. The one that is richest for its share is read once.
void ExampleStore::mix(const std::vector<double>& shares, const DataFiles& files) {
  double scale = 0;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    if (sources_[i].examples == 0)
      fail(ErrorKind::usage, files.source_name(i), " has nothing to learn, so `mix` cannot give it a share.");
    scale = std::max(scale, sources_[i].tokens / shares[i]);
  }
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const auto& source = sources_[i];
    if (scale * shares[i] / source.tokens * static_cast<double>(source.examples) > kMaxMixedExamples)
      fail(ErrorKind::limit, "`mix` would repeat ", files.source_name(i), " past the limit of ", kMaxMixedExamples,
           " examples.");
    const auto first = examples.begin() + static_cast<std::ptrdiff_t>(source.first);
    std::vector<Place> own(first, first + static_cast<std::ptrdiff_t>(source.examples));
    shuffle_items(own, seed);
    auto missing = scale * shares[i] - source.tokens;
    for (std::size_t next = 0; missing > static_cast<double>(own[next].size) / 2; next = (next + 1) % own.size()) {
      count(own[next], tokens_.read(own[next].begin, own[next].size));
      missing -= static_cast<double>(own[next].size - 1);
    }
  }
}

/// First fit among a few open sequences: nearly as tight as sorting by length, and the order stays random.
void ExampleStore::pack() {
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
    auto home = std::ranges::find_if(open, [&](const auto& one) {
      return layout.packs && one.size + static_cast<std::int64_t>(example.size) <= seq_len;
    });
    if (home == open.end()) {
      if (open.size() == kOpenSequences) close(std::ranges::max_element(open, {}, &Sequence::size));
      home = open.emplace(open.end());
    }
    home->members.push_back(example);
    home->size += example.size;
  }
  while (!open.empty()) close(open.begin());
}

void ExampleStore::report() const {
  if (counts.truncated > 0) {
    warn(concat("Truncated ", counts.truncated, " of ", counts.examples + counts.skipped, " records to ", max_len,
                " tokens, which is all that the model's context or `max_len` allows. The first is ", first_truncated_,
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
                " records with nothing to learn. The first is ", first_skipped_, "."));
  }
}

}  // namespace tokengraft
