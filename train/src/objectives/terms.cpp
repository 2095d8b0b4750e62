#include "tokengraft/train/objective.h"

namespace tokengraft {

LossTerm cross_entropy_term(double weight) {
  return {"cross_entropy", [](const Pass& pass) { return cross_entropy(pass, Reduction::sum); }, weight};
}

LossTerm kl_term(double weight, const KlOptions& options) {
  return {"kl",
          [options](const Pass& pass) { return kl_divergence(pass, pass.without_adapter(), Reduction::sum, options); },
          weight};
}

}  // namespace tokengraft
