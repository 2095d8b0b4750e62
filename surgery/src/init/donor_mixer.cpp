#include <algorithm>
#include <map>
#include <mutex>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "init/matching_pursuit.h"
#include "init/row_mixtures.h"
#include "plan/token_index.h"

namespace tokengraft {
namespace {

/// Which of the donor's rows to explain by which.
struct DonorPlan {
  std::vector<std::int64_t> shared;                ///< The donor's ids, rising.
  std::vector<std::int64_t> shared_as_ours;        ///< Our old ids of the same tokens.
  std::vector<std::int64_t> targets;               ///< The donor's ids of new tokens, rising.
  std::map<std::int64_t, std::int64_t> target_of;  ///< A new id to the donor's.
};

DonorPlan plan_for(const Vocabulary& old, const std::vector<NewToken>& tokens, const Vocabulary& donor) {
  const TokenIndex theirs(*donor.tokenizer, donor.rows);
  const auto matches = TokenIndex(*old.tokenizer, old.rows).match(theirs);
  DonorPlan plan;
  for (std::size_t i = 0; i < matches.size(); ++i) {
    if (matches[i] < 0 || theirs.tokens()[i].kind == TokenKind::special) continue;
    plan.shared.push_back(theirs.tokens()[i].id);
    plan.shared_as_ours.push_back(matches[i]);
  }
  if (plan.shared.empty())
    fail(ErrorKind::mismatch, "The donor shares no token with this model, so omp has nothing to build rows from.");
  for (const auto& token : tokens) {
    auto id = theirs.find(token.text);
    if (!id && token.kind == TokenKind::added) id = theirs.find(' ' + token.text);
    if (id) plan.targets.push_back(plan.target_of[token.id] = *id);
  }
  if (const auto absent = tokens.size() - plan.targets.size(); absent > 0)
    warn(concat("The donor lacks ", absent, " of the ", tokens.size(),
                " new tokens. Their rows start as with `init=auto`."));
  std::ranges::sort(plan.targets);
  plan.targets.erase(std::ranges::unique(plan.targets).begin(), plan.targets.end());
  return plan;
}

/// Solves for each of the donor's tables once.
class DonorWeights {
 public:
  DonorWeights(DonorPlan plan, const Checkpoint& donor, std::int64_t terms) : plan_(std::move(plan)), terms_(terms) {
    const auto tables = find_tables(donor);
    const auto* head = tables.find(TableRole::head);
    tables_.push_back(donor.tensor(tables.input().name));
    if (head != nullptr && head->axis == 0 && !are_tied(donor, *head, tables.input()))
      tables_.push_back(donor.tensor(head->name));
    solved_.resize(tables_.size());
  }

  std::vector<Mixture> mixtures(const RowRequest& request) {
    std::vector<Mixture> mixtures(request.ids.size());
    // Weights that fit a direction say nothing of a single number.
    if (request.role == TableRole::bias || plan_.targets.empty()) return mixtures;
    const std::scoped_lock lock(mutex_);
    const auto table = request.role == TableRole::head || request.tied ? tables_.size() - 1 : 0;
    if (solved_[table].empty()) solved_[table] = solve(tables_[table].row_source());
    for (std::size_t i = 0; i < mixtures.size(); ++i) {
      if (const auto target = plan_.target_of.find(request.ids[i]); target != plan_.target_of.end())
        mixtures[i] = solved_[table][std::ranges::lower_bound(plan_.targets, target->second) - plan_.targets.begin()];
    }
    return mixtures;
  }

 private:
  [[nodiscard]] std::vector<Mixture> solve(const RowSource& table) const {
    const auto targets = gather_rows(table, plan_.targets);
    const auto atoms = gather_rows(table, plan_.shared);
    if (!(targets.sum() + atoms.sum()).isfinite().item<bool>())
      fail(ErrorKind::damaged, "The donor's rows hold NaN or infinity.");
    auto mixtures = matching_pursuit(targets, atoms, terms_);
    for (auto& mixture : mixtures) {
      for (auto& term : mixture) term.id = plan_.shared_as_ours[term.id];
    }
    return mixtures;
  }

  DonorPlan plan_;
  std::int64_t terms_;
  std::vector<LazyTensor> tables_;  ///< The input table, then a head that is not tied to it.
  std::mutex mutex_;
  std::vector<std::vector<Mixture>> solved_;
};

}  // namespace

Mixer donor_mixer(const Vocabulary& old, const std::vector<NewToken>& tokens, const Checkpoint& donor,
                  std::int64_t terms) {
  const auto theirs = Vocabulary::of(donor);
  if (!theirs.tokenizer) fail(ErrorKind::not_found, "The donor, ", printable(donor.name), ", has no tokenizer.");
  return [weights = std::make_shared<DonorWeights>(plan_for(old, tokens, theirs), donor, terms)](
             const RowRequest& request) { return weights->mixtures(request); };
}

}  // namespace tokengraft
