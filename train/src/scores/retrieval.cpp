#include "scores/retrieval.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/interrupt.h"

#include "loop/stopwatch.h"
#include "scores/compared_vectors.h"
#include "scores/held_out.h"
#include "scores/score_text.h"
#include "scores/whole_pairs.h"

namespace tokengraft {
namespace {

constexpr std::size_t kRanks = 10;

/// Numbers distinct texts in the order in which they first come.
class TextNumbers {
 public:
  /// Also says whether it is new.
  std::pair<std::int64_t, bool> of(const std::string& text) {
    const auto [entry, is_new] = numbers_.try_emplace(std::hash<std::string>()(text), size());
    return {entry->second, is_new};
  }
  [[nodiscard]] std::int64_t size() const { return std::ssize(numbers_); }

 private:
  std::unordered_map<std::size_t, std::int64_t> numbers_;
};

struct Query {
  struct Hit {
    float score = -HUGE_VALF;
    std::int64_t document = -1;
  };

  std::vector<std::int64_t> positives;  ///< It may name one twice.
  std::array<Hit, kRanks> best;         ///< Of equal ones, the earlier document comes first.

  /// `scores` are those of the documents from `first` on.
  void consider(std::span<const float> scores, std::int64_t first) {
    for (std::int64_t i = 0; i < std::ssize(scores); ++i) {
      if (scores[i] <= best.back().score) continue;
      const auto place = std::ranges::upper_bound(best, scores[i], std::greater(), &Hit::score);
      std::shift_right(place, best.end(), 1);
      if (place != best.end()) *place = {scores[i], first + i};
    }
  }
};

/// Sums over queries.
struct RankSums {
  double recall_at_1 = 0;
  double recall = 0;
  double reciprocal_rank = 0;
  double ndcg = 0;

  void add(const Query& query) {
    const std::set positives(query.positives.begin(), query.positives.end());
    const double each = 1 / static_cast<double>(positives.size());
    double gain = 0;
    double best_gain = 0;
    for (std::size_t rank = 1; rank <= kRanks; ++rank) {
      const double worth = 1 / std::log2(static_cast<double>(rank + 1));
      if (rank <= positives.size()) best_gain += worth;
      if (!positives.contains(query.best[rank - 1].document)) continue;
      if (rank == 1) recall_at_1 += each;
      if (gain == 0) reciprocal_rank += 1 / static_cast<double>(rank);
      recall += each;
      gain += worth;
    }
    ndcg += gain / best_gain;
  }
};

/// `visit` gets each pair, with its positive put before its negatives.
void for_each_pair(WholePairs& reader, const std::function<void(const Document& pair)>& visit) {
  while (auto pair = reader.next()) {
    pair->negatives.insert(pair->negatives.begin(), pair->text);
    visit(*pair);
  }
}

class Search {
 public:
  Search(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options)
      : compared(model, options, TextRole::document), data_(data), options_(options) {
    read_queries();
    if (queries.empty()) fail(ErrorKind::usage, data.source_name(0), " holds no pairs.");
    read_documents();
  }

  ComparedVectors compared;
  std::vector<Query> queries;
  TextNumbers documents;
  std::int64_t truncated = 0;
  std::optional<std::string> skipped_warning;

 private:
  void tell(double fraction) const {
    if (options_.on_progress) options_.on_progress(fraction, {});
  }

  void read_queries() {
    auto blocks = compared.blocks([&](const at::Tensor& made) { vectors_.push_back(made); }, TextRole::query);
    TextNumbers anchors;
    const bool keeps = !can_be_read_again(data_);
    WholePairs reader(data_, /*scored=*/false);
    for_each_pair(reader, [&](const Document& pair) {
      const auto [number, is_new] = anchors.of(pair.prompt);
      if (is_new) queries.emplace_back();
      if (is_new) blocks.add(pair.prompt);
      for (const auto& text : pair.negatives) {
        if (documents.of(text).second && keeps) kept_.push_back(text);
      }
      queries[number].positives.push_back(documents.of(pair.text).first);
      tell(reader.progress() * kQueryShare);
    });
    skipped_warning = reader.skipped_warning();
    blocks.flush();
    truncated += blocks.truncated;
  }

  void read_documents() {
    auto blocks = compared.blocks([&](const at::Tensor& made) { search(made); });
    std::int64_t next = 0;
    const auto add = [&](const std::string& text) {
      if (documents.of(text).first != next) return;
      ++next;
      blocks.add(text);
    };
    const auto count = documents.size();
    for (const auto& text : kept_) add(text);
    if (kept_.empty()) {
      WholePairs reader(data_, /*scored=*/false);
      for_each_pair(reader, [&](const Document& pair) { std::ranges::for_each(pair.negatives, add); });
    }
    blocks.flush();
    truncated += blocks.truncated;
    if (next != count || documents.size() != count) fail(ErrorKind::io, "The data changed while it was being scored.");
  }

  void search(const at::Tensor& block) {
    std::int64_t first = 0;
    for (const auto& part : vectors_) {
      check_interrupt();
      const auto scores = compared.each_with_each(part, block).contiguous();
      const std::span all(scores.const_data_ptr<float>(), scores.numel());
      const auto width = block.size(0);
      at::parallel_for(0, part.size(0), at::divup(at::internal::GRAIN_SIZE, width), [&](auto begin, auto end) {
        for (auto row = begin; row < end; ++row)
          queries[first + row].consider(all.subspan(row * width, width), searched_);
      });
      first += part.size(0);
    }
    searched_ += block.size(0);
    tell(kQueryShare + (1 - kQueryShare) * static_cast<double>(searched_) / static_cast<double>(documents.size()));
  }

  static constexpr double kQueryShare = 0.2;  ///< Of the time, as a rule.

  const DataFiles& data_;
  const EvaluateOptions& options_;
  std::vector<at::Tensor> vectors_;  ///< The queries', in blocks.
  std::vector<std::string> kept_;
  std::int64_t searched_ = 0;
};

}  // namespace

TaskScores score_retrieval(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options,
                           const WarningHandler& on_skipped) {
  const at::NoGradGuard no_grad;
  const Stopwatch clock;
  const Search search(model, data, options);
  if (search.skipped_warning) on_skipped(*search.skipped_warning);
  RankSums sums;
  for (const auto& query : search.queries) sums.add(query);
  const auto count = static_cast<double>(search.queries.size());
  const TaskScores scores{
      {{"queries", search.queries.size()},
       {"documents", search.documents.size()},
       {"recall_at_1", sums.recall_at_1 / count},
       {"recall_at_10", sums.recall / count},
       {"mrr_at_10", sums.reciprocal_rank / count},
       {"ndcg_at_10", sums.ndcg / count},
       {"seconds", clock.seconds()}},
      concat(search.queries.size(), " queries searched ", search.documents.size(), " documents.\nRecall is ",
             as_percent(sums.recall_at_1 / count), " at 1 and ", as_percent(sums.recall / count),
             " at 10. At 10, MRR is ", as_figure(sums.reciprocal_rank / count), " and nDCG ",
             as_figure(sums.ndcg / count), ".\n")};
  return search.compared.with_notes(scores, search.truncated);
}

}  // namespace tokengraft
