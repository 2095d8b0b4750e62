#include "plan/add/vector_rows.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/notice.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/surgery/statistics.h"

#include "init/row_mixtures.h"
#include "init/swamping.h"

namespace tokengraft {
namespace {

/// The root mean square distance of a row from `mean`.
double spread_of(const RowSource& table, const at::Tensor& mean) {
  double sum = 0;
  for_each_row_block(table, at::kFloat, [&](std::int64_t, const at::Tensor& rows) {
    sum += (rows - mean).square().sum(at::kDouble).item<double>();
  });
  return std::sqrt(sum / static_cast<double>(table.rows));
}

/// Centres `vectors`, and keeps at most the `width` directions in which they vary most.
at::Tensor centred_within(const at::Tensor& vectors, std::int64_t width) {
  auto centred = vectors - vectors.mean(0);
  if (vectors.size(1) <= width) return centred;
  const auto directions = std::get<1>(at::linalg_eigh(centred.t().mm(centred).to(at::kDouble)));  // By rising variance.
  return centred.mm(directions.slice(1, -width).to(at::kFloat));
}

/// Turns `vectors` at random into a space that is no narrower, which keeps every distance.
at::Tensor turned_into(std::int64_t width, const at::Tensor& vectors, std::uint64_t seed) {
  const auto noise = at::randn({width, vectors.size(1)}, at::detail::createCPUGenerator(seed), at::kFloat);
  return vectors.mm(std::get<0>(at::linalg_qr(noise)).t());
}

double typical_length(const at::Tensor& rows) { return rows.square().sum(1).mean().sqrt().item<double>(); }

at::Tensor fitted_to_input(const RowSource& table, const at::Tensor& vectors, std::uint64_t seed) {
  const auto turned = turned_into(table.width, centred_within(vectors, table.width), seed);
  const auto mean = mean_row(table).to(at::kFloat);
  const auto spread = typical_length(turned);
  return mean + turned * (spread > 0 ? spread_of(table, mean) / spread : 0);
}

/// The variances of the rows along their principal directions, falling, and those directions as columns.
std::pair<at::Tensor, at::Tensor> principal_directions(const RowSource& table, const at::Tensor& mean) {
  const auto count = std::min(table.rows, std::max<std::int64_t>(8192, 4 * table.width));
  std::vector<std::int64_t> ids(count);
  for (std::int64_t i = 0; i < count; ++i) ids[i] = i * table.rows / count;
  const auto sample = gather_rows(table, ids).sub_(mean);
  const auto [variances, directions] = at::linalg_eigh(sample.t().mm(sample) / count);
  return {variances.flip(0).clamp_min(0), directions.flip(1)};
}

/// `table` with `rows` after it. Both must outlive the result.
RowSource with_more_rows(const RowSource& table, const at::Tensor& rows) {
  return {table.rows + rows.size(0), table.width, [&](std::int64_t begin, std::int64_t count) {
            const auto old = std::clamp<std::int64_t>(table.rows - begin, 0, count);
            const auto rest = rows.narrow(0, std::max<std::int64_t>(0, begin - table.rows), count - old);
            return old == 0 ? rest : at::cat({table.read(begin, old).to(at::kFloat), rest});
          }};
}

/// The probability that `rows` would take from the head's old rows.
double share_taken(const RowSource& table, const at::Tensor& rows, const at::Tensor& states) {
  return mean_probabilities(with_more_rows(table, rows), states).slice(0, table.rows).sum().item<double>();
}

/// A model's states can be huge in directions in which its rows hardly differ, so a step that way outweighs every old
/// logit. The rows therefore use only the m directions in which the table varies most. If it varies by v in the last of
/// them, a random step of length sqrt(m v) moves a logit no more than the old logits vary, whatever the state. The rows
/// take half that step from the mean row, whose logit is the mean of the old ones. Rows that lie further apart are
/// learned sooner, so where `states` show that it is harmless they go further, up to the table's spread.
at::Tensor fitted_to_head(const RowSource& table, const at::Tensor& vectors, const at::Tensor& states,
                          std::uint64_t seed) {
  // A twentieth of what as many old tokens get on average.
  const auto unnoticed_share = 0.05 * static_cast<double>(vectors.size(0)) / static_cast<double>(table.rows);
  const auto mean = mean_row(table).to(at::kFloat);
  const auto [variances, directions] = principal_directions(table, mean);
  const auto room = (variances * at::arange(1, table.width + 1, at::kFloat)).sqrt();
  const auto widest = (room >= room.max() / 2).nonzero().max().item<std::int64_t>() + 1;
  const auto centred = centred_within(vectors, widest);
  const auto first = centred.size(1) - 1;
  const auto used = first + room.slice(0, first).argmax().item<std::int64_t>() + 1;
  const auto turned = turned_into(used, centred, seed).mm(directions.slice(1, 0, used).t());
  const auto length = std::max(2 * typical_length(turned), turned.norm(2, 1).max().item<double>());
  if (length == 0) return mean + turned;
  const auto safe_scale = room[used - 1].item<double>() / length;
  auto scale = states.defined() ? spread_of(table, mean) / typical_length(turned) : 0;
  while (scale > safe_scale && !(share_taken(table, mean + turned * scale, states) <= unnoticed_share)) scale *= 0.8;
  return mean + turned * std::max(scale, safe_scale);
}

/// Whether `vectors`, as rows of the head, would take more of ordinary text's probability than their number explains.
bool would_swamp(const RowSource& table, const at::Tensor& vectors, const at::Tensor& states) {
  constexpr double kHarmlessShare = 0.03;
  const auto grown = with_more_rows(table, vectors);
  const auto due = static_cast<double>(vectors.size(0)) / static_cast<double>(grown.rows);
  if (states.defined()) return !(share_taken(table, vectors, states) <= kHarmlessShare + due);
  return reach_of_rows(grown, at::arange(grown.rows) >= table.rows).max().item<double>() > kSwampingReach;
}

class VectorRows final : public RowInitializer {
 public:
  VectorRows(TokenVectors given, std::uint64_t seed, std::optional<Checkpoint> model,
             std::shared_ptr<const RowInitializer> otherwise)
      : vectors_(given.vectors.detach().to(at::kCPU, at::kFloat, false, /*copy=*/true)),
        row_of_(std::move(given.row_of)),
        is_layout_(given.use == VectorUse::layout),
        seed_(seed),
        model_(std::move(model)),
        otherwise_(std::move(otherwise)) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    auto others = otherwise_->make_rows(request);
    if (request.role != TableRole::input && !(is_layout_ && request.predicts())) return others;
    auto rows = others.read(0, others.rows).to(at::kFloat).clone(at::MemoryFormat::Contiguous);
    std::vector<std::int64_t> places;
    std::vector<std::int64_t> sources;
    for (std::int64_t i = 0; i < std::ssize(request.ids); ++i) {
      if (!row_of_.contains(request.ids[i])) continue;
      places.push_back(i);
      sources.push_back(row_of_.at(request.ids[i]));
    }
    rows.index_copy_(0, at::tensor(places), fitted_to(request).index_select(0, at::tensor(sources)));
    return RowSource::of(rows);
  }

 private:
  [[nodiscard]] at::Tensor fitted_to(const RowRequest& request) const {
    const auto& table = request.old_rows;
    // With the mean row, the mean bias gives the mean of the old logits.
    if (request.role == TableRole::bias) return mean_row(table).to(at::kFloat).expand({vectors_.size(0), -1});
    const bool could_be_rows = !is_layout_ && vectors_.size(1) == table.width;
    if (!request.predicts() || (model_ && !predicts_tokens(*model_)))
      return could_be_rows ? vectors_ : fitted_to_input(table, vectors_, seed_);
    const auto states = model_ ? sample_states(*model_) : at::Tensor();
    if (could_be_rows) {
      if (!would_swamp(table, vectors_, states)) return vectors_;
      notify(
          "The table is also the head, where these vectors would outweigh the old tokens. They are turned and scaled "
          "to lie among the old rows, and keep their neighbours.");
    }
    return fitted_to_head(table, vectors_, states, seed_);
  }

  at::Tensor vectors_;
  std::map<std::int64_t, std::int64_t> row_of_;
  bool is_layout_;
  std::uint64_t seed_;
  std::optional<Checkpoint> model_;
  std::shared_ptr<const RowInitializer> otherwise_;
};

}  // namespace

std::shared_ptr<const RowInitializer> vector_rows(TokenVectors given, std::uint64_t seed,
                                                  const std::optional<Checkpoint>& model,
                                                  std::shared_ptr<const RowInitializer> otherwise) {
  if (given.row_of.empty()) return otherwise;
  return std::make_shared<VectorRows>(std::move(given), seed, model, std::move(otherwise));
}

}  // namespace tokengraft
