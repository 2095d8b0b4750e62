#include "init/row_mixtures.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/surgery/statistics.h"

namespace tokengraft {
namespace {

/// Bounds the old rows that are held at once.
constexpr std::int64_t kValuesPerBlock = 1 << 21;
constexpr std::int64_t kGapsPerBlock = 32;

/// F32 [mixtures, d]; zero for an empty mixture.
at::Tensor mix(const RowSource& table, std::span<const Mixture> mixtures) {
  std::vector<std::int64_t> ids;
  for (const auto& mixture : mixtures) {
    for (const auto& term : mixture) ids.push_back(term.id);
  }
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  const auto old = gather_rows(table, ids);
  auto rows = at::zeros({std::ssize(mixtures), table.width}, at::kFloat);
  auto* row = rows.mutable_data_ptr<float>();
  for (const auto& mixture : mixtures) {
    for (const auto& term : mixture) {
      const auto* source =
          old.const_data_ptr<float>() + (std::ranges::lower_bound(ids, term.id) - ids.begin()) * table.width;
      for (std::int64_t i = 0; i < table.width; ++i) row[i] += term.weight * source[i];
    }
    row += table.width;
  }
  return rows;
}

at::Tensor mix_in_blocks(const RowSource& table, std::span<const Mixture> mixtures) {
  auto rows = at::empty({std::ssize(mixtures), table.width}, at::kFloat);
  for (std::int64_t begin = 0, end = 0; begin < std::ssize(mixtures); begin = end) {
    for (std::int64_t values = 0; end < std::ssize(mixtures) && values < kValuesPerBlock; ++end)
      values += std::ssize(mixtures[end]) * table.width;
    rows.slice(0, begin, end).copy_(mix(table, mixtures.subspan(begin, end - begin)));
  }
  return rows;
}

class MixedRows final : public RowInitializer {
 public:
  MixedRows(Mixer mixer, std::shared_ptr<const RowInitializer> otherwise)
      : mixer_(std::move(mixer)), otherwise_(std::move(otherwise)) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    const auto mixtures = std::make_shared<const std::vector<Mixture>>(mixer_(request));
    std::vector<std::int64_t> places;  // Of the rows that have no mixture.
    std::vector<std::int64_t> ids;
    for (std::int64_t i = 0; i < std::ssize(request.ids); ++i) {
      if (!(*mixtures)[i].empty()) continue;
      places.push_back(i);
      ids.push_back(request.ids[i]);
    }
    auto rest = request;
    rest.ids = ids;
    // A fit refuses a table with NaN or infinity. Mixing alone would spread them, or pass them by.
    if (ids.empty() && !request.quantized) (void)mean_row(request.old_rows);
    const auto others = ids.empty() ? RowSource{} : otherwise_->make_rows(rest);
    if (ids.size() == request.ids.size()) return others;
    return {std::ssize(request.ids), request.old_rows.width,
            [table = request.old_rows, mixtures, places, others](std::int64_t begin, std::int64_t count) {
              auto rows = mix_in_blocks(table, std::span(*mixtures).subspan(begin, count));
              const auto first = std::ranges::lower_bound(places, begin);
              const std::vector own(first, std::ranges::lower_bound(places, begin + count));
              if (!own.empty())
                rows.index_copy_(0, at::tensor(own) - begin,
                                 others.read(first - places.begin(), std::ssize(own)).to(at::kFloat));
              return rows;
            }};
  }

 private:
  Mixer mixer_;
  std::shared_ptr<const RowInitializer> otherwise_;
};

}  // namespace

std::shared_ptr<const RowInitializer> mixing(Mixer mixer, std::shared_ptr<const RowInitializer> otherwise) {
  return std::make_shared<MixedRows>(std::move(mixer), std::move(otherwise));
}

at::Tensor gather_rows(const RowSource& table, std::span<const std::int64_t> ids) {
  const auto reach = std::max<std::int64_t>(1, kValuesPerBlock / table.width);
  auto rows = at::empty({std::ssize(ids), table.width}, at::kFloat);
  for (auto first = ids.begin(); first != ids.end();) {
    // Rows in blocks are widened as they are read, so a long gap is not read through.
    const auto end = std::lower_bound(first, ids.end(), *first + reach);
    const auto gap = std::adjacent_find(first, end, [&](auto a, auto b) { return b - a > reach / kGapsPerBlock + 1; });
    const auto last = gap == end ? end : gap + 1;
    const auto wanted = at::tensor(std::vector(first, last)) - *first;
    rows.narrow(0, first - ids.begin(), last - first)
        .copy_(table.read(*first, last[-1] + 1 - *first).index_select(0, wanted));
    first = last;
  }
  return rows;
}

const NewToken* find_token(const std::vector<NewToken>& tokens, std::int64_t id) {
  const auto token = std::ranges::lower_bound(tokens, id, {}, &NewToken::id);
  return token != tokens.end() && token->id == id ? &*token : nullptr;
}

}  // namespace tokengraft
