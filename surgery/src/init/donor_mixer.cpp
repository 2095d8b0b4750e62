#include <mutex>

#include "init/donor_rows.h"
#include "init/matching_pursuit.h"
#include "init/row_mixtures.h"

namespace tokengraft {
namespace {

/// Solves for each of the donor's tables once.
class DonorWeights {
 public:
  DonorWeights(DonorRows donor, std::int64_t terms)
      : donor_(std::move(donor)), terms_(terms), solved_(donor_.tables.size()) {}

  std::vector<Mixture> mixtures(const RowRequest& request) {
    std::vector<Mixture> mixtures(request.ids.size());
    const auto table = donor_.table_for(request);
    if (!table) return mixtures;
    const std::scoped_lock lock(mutex_);
    auto& solved = solved_[*table];
    if (solved.empty()) solved = solve(*table);
    for (std::size_t i = 0; i < mixtures.size(); ++i) {
      if (const auto place = donor_.place_of(request.ids[i])) mixtures[i] = solved[*place];
    }
    return mixtures;
  }

 private:
  [[nodiscard]] std::vector<Mixture> solve(std::size_t table) const {
    const auto [targets, atoms] = donor_.read(table);
    auto mixtures = matching_pursuit(targets, atoms, terms_);
    for (auto& mixture : mixtures) {
      for (auto& term : mixture) term.id = donor_.shared_as_ours[term.id];
    }
    return mixtures;
  }

  DonorRows donor_;
  std::int64_t terms_;
  std::mutex mutex_;
  std::vector<std::vector<Mixture>> solved_;
};

}  // namespace

Mixer donor_mixer(DonorRows donor, std::int64_t terms) {
  return [weights = std::make_shared<DonorWeights>(std::move(donor), terms)](const RowRequest& request) {
    return weights->mixtures(request);
  };
}

}  // namespace tokengraft
