#include <algorithm>

#include <ATen/ATen.h>

#include "init/donor_rows.h"
#include "init/row_mixtures.h"

namespace tokengraft {
namespace {

/// Of the mean variance of the donor's rows. It gives the fit one answer where few tokens are shared.
constexpr double kRidge = 0.01;

class MappedRows final : public RowInitializer {
 public:
  MappedRows(DonorRows donor, std::shared_ptr<const RowInitializer> otherwise)
      : donor_(std::move(donor)), otherwise_(std::move(otherwise)) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    auto others = otherwise_->make_rows(request);
    const auto table = donor_.table_for(request);
    if (!table) return others;
    const auto mapped = mapped_targets(*table, request.old_rows);
    const auto rows = others.read(0, others.rows).to(at::kFloat, /*non_blocking=*/false, /*copy=*/true).contiguous();
    for (std::int64_t i = 0; i < others.rows; ++i) {
      if (const auto place = donor_.place_of(request.ids[i])) rows[i].copy_(mapped[*place]);
    }
    return RowSource::of(rows);
  }

 private:
  [[nodiscard]] at::Tensor mapped_targets(std::size_t table, const RowSource& old_rows) const {
    auto rising = donor_.shared_as_ours;
    std::ranges::sort(rising);
    const auto ours = gather_rows(old_rows, rising);
    const auto [targets, shared] = donor_.read(table);
    const auto centre = shared.mean(0);
    const auto mean = ours.mean(0);
    const auto theirs = shared.index_select(0, at::tensor(donor_.shared_as_ours).argsort()).sub_(centre);
    const auto spread = theirs.t().mm(theirs).to(at::kDouble);
    spread.diagonal().add_((spread.diagonal().mean() * kRidge).clamp_min(1e-30));
    const auto map = at::linalg_solve(spread, theirs.t().mm(ours.sub_(mean)).to(at::kDouble));
    return at::addmm(mean, targets.sub_(centre), map.to(at::kFloat));
  }

  DonorRows donor_;
  std::shared_ptr<const RowInitializer> otherwise_;
};

}  // namespace

std::shared_ptr<const RowInitializer> mapping(DonorRows donor, std::shared_ptr<const RowInitializer> otherwise) {
  return std::make_shared<MappedRows>(std::move(donor), std::move(otherwise));
}

}  // namespace tokengraft
