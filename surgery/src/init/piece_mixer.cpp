#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "tokengraft/core/error.h"
#include "tokengraft/core/trial.h"

#include "init/row_mixtures.h"
#include "plan/piece_cutter.h"

namespace tokengraft {
namespace {

using Ids = std::vector<std::int64_t>;

/// Cuts the tokens when the first table asks, which `save` overlaps with copying the other tensors.
class LazyPieces {
 public:
  LazyPieces(TokenizerSpec spec, std::vector<NewToken> tokens, PiecesNeed need)
      : spec_(std::move(spec)), tokens_(std::move(tokens)), need_(need) {}

  /// Empty for an id that is not among the tokens.
  Ids of(std::int64_t id) {
    std::call_once(once_, [&] { cut(); });
    const auto* token = find_token(tokens_, id);
    return token == nullptr ? Ids{} : pieces_[token - tokens_.data()];
  }

 private:
  void cut() {
    pieces_.resize(tokens_.size());
    std::optional<PieceCutter> cutter;
    if (const auto refusal = refusal_of([&] { cutter.emplace(spec_); })) {
      if (need_ == PiecesNeed::asked_for)
        fail(ErrorKind::unsupported, "The new tokens cannot be cut into pieces. ", *refusal,
             " Pass `init=blend`, and no description.");
      warn("New rows start as by `init=blend`, since their tokens cannot be cut into pieces. " + *refusal);
    }
    for (std::size_t i = 0; cutter && i < tokens_.size(); ++i) pieces_[i] = cutter->cut(tokens_[i]);
    spec_ = {};
  }

  TokenizerSpec spec_;
  std::vector<NewToken> tokens_;
  PiecesNeed need_;
  std::once_flag once_;
  std::vector<Ids> pieces_;
};

Mixture weigh(const Ids& pieces, double decay) {
  if (decay > 1) return weigh({pieces.rbegin(), pieces.rend()}, 1 / decay);
  double total = 0;
  for (std::size_t i = 0; i < pieces.size(); ++i) total += std::pow(decay, i);
  Mixture mixture;
  for (const auto id : pieces) mixture.push_back({id, static_cast<float>(std::pow(decay, mixture.size()) / total)});
  return mixture;
}

/// The pieces with each run as one. Tokens that agree in this get the same row, or nearly.
Ids without_repeats(Ids pieces) {
  pieces.erase(std::ranges::unique(pieces).begin(), pieces.end());
  return pieces;
}

/// Gives a share of each row that would be a twin of another, as for runs of spaces, to a blend of its own.
void part_twins(const std::vector<Ids>& pieces, const std::vector<Mixture>& blends, std::vector<Mixture>& mixtures) {
  constexpr float kShareForRuns = 0.25F;
  constexpr float kShareForRespellings = 0.1F;  // These mean what their twins do, as "Rain" does beside "rain".
  std::map<Ids, std::int64_t> counts;
  for (const auto& ids : pieces) ++counts[without_repeats(ids)];
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const auto outline = without_repeats(pieces[i]);
    const bool repeats = outline.size() < pieces[i].size();
    if (outline.empty() || (outline.size() > 1 && counts[outline] == 1)) continue;
    const auto share = repeats ? kShareForRuns : kShareForRespellings;
    for (auto& term : mixtures[i]) term.weight *= 1 - share;
    for (const auto& term : blends[i]) mixtures[i].push_back({term.id, term.weight * share});
  }
}

}  // namespace

Mixer piece_mixer(const TokenizerSpec& old, std::vector<NewToken> tokens, PiecesNeed need, PieceDecay decay,
                  Mixer parting) {
  return [decay, parting = std::move(parting),
          cutter = std::make_shared<LazyPieces>(old, std::move(tokens), need)](const RowRequest& request) {
    std::vector<Ids> pieces;
    std::vector<Mixture> mixtures;
    for (const auto id : request.ids) {
      auto& ids = pieces.emplace_back(cutter->of(id));
      std::erase_if(ids, [&](std::int64_t piece) { return piece >= request.old_rows.rows; });
      mixtures.push_back(weigh(ids, request.tied ? decay.tied : request.predicts() ? decay.head : decay.input));
    }
    if (parting) part_twins(pieces, parting(request), mixtures);
    return mixtures;
  };
}

}  // namespace tokengraft
