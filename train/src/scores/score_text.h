#pragma once

#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/train/evaluate.h"

namespace tokengraft {

inline std::string as_figure(double value) { return concat(std::fixed, std::setprecision(4), value); }
inline std::string as_percent(double share) { return concat(std::fixed, std::setprecision(1), 100 * share, '%'); }

/// The loss and the token accuracy.
inline TaskScores prediction_scores(const Evaluation& result) {
  return {{{"loss", result.loss()},
           {"token_accuracy", result.token_accuracy()},
           {"tokens", result.tokens},
           {"seconds", result.seconds}},
          concat(as_figure(result.loss()), " nats per token over ", result.tokens, " tokens\n",
                 as_percent(result.token_accuracy()), " of those tokens were the model's first choice\n")};
}

}  // namespace tokengraft
