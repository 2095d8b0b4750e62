#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/train/loss.h"

namespace tokengraft {

Pass::Pass(std::shared_ptr<const Decoder> model, Batch batch, const PassOptions& options)
    : model_(std::move(model)), batch_(std::move(batch)), options_(model_->pinned(options)) {
  const auto places = batch_.labelled_places();
  const auto labels = batch_.labels.accessor<std::int64_t, 1>();
  const auto vocab_size = model_->config().vocab_size;
  for (const auto place : places) {
    if (labels[place] >= 0 && labels[place] < vocab_size) continue;
    fail(ErrorKind::usage, "Label ", labels[place], " is out of range: the model has ids from 0 to ", vocab_size - 1,
         ", and ", kNoLabel, " means no label.");
  }
  if (!std::ranges::includes(model_->computed_places(batch_.tokens, options_), places))
    fail(ErrorKind::usage, "With LLoPA only an assistant's turn is predicted, but a token of the prompt has a label.");

  places_ = detail::upload(places, model_->device());
  hidden_ = model_->forward(batch_.tokens, options_);
}

Pass Pass::without_adapter() const {
  const at::NoGradGuard no_grad;
  return {model_, batch_, {.adapter = none}};
}

}  // namespace tokengraft
