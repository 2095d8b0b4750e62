#include "tokengraft/train/loss.h"

#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/softmax_loss.h"
#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/train/training_data.h"

#include "objectives/head_reducer.h"

namespace tokengraft {
namespace {

/// Stands for minus infinity, which would make 0 times it NaN.
constexpr double kBarred = -1e30;

void require_comparable(const Pass& student, const Pass& teacher, const KlOptions& options) {
  const auto ids = student.model()->config().vocab_size;
  if (const auto theirs = teacher.model()->config().vocab_size; theirs != ids)
    fail(ErrorKind::mismatch, "The student has ", ids, " ids and the teacher ", theirs, ", so KL cannot compare them.");
  if (student.labelled_places().numel() != teacher.labelled_places().numel()) {
    fail(ErrorKind::mismatch, "The student's batch has ", student.labelled_places().numel(),
         " labels and the teacher's ", teacher.labelled_places().numel(), ", so KL cannot pair them.");
  }
  if (!(options.temperature > 0) || std::isinf(options.temperature))
    fail(ErrorKind::usage, "KL's `temperature` must be a positive number, not ", options.temperature, ".");
  for (const auto id : options.unknown_ids) {
    if (id < 0 || id >= ids) fail(ErrorKind::usage, "`unknown_ids` has ", id, ", but ids are from 0 to ", ids - 1, ".");
  }
}

}  // namespace

at::Tensor cross_entropy(const Pass& pass, Reduction reduction) {
  const auto labels =
      detail::upload(pass.batch().labels, pass.model()->device()).index_select(0, pass.labelled_places());
  const auto chunk_loss = [labels, ops = pass.model()->ops()](at::Tensor& logits, std::int64_t first,
                                                              bool differentiate) {
    return detail::softmax_loss(logits, labels.narrow(0, first, logits.size(0)), differentiate, ops);
  };
  return reduce_over_head(pass, chunk_loss, reduction);
}

ChunkLoss kl_to(std::shared_ptr<const Decoder> teacher, const PassOptions& pass, const at::Tensor& states,
                const KlOptions& options) {
  const auto unknown = detail::upload(options.unknown_ids, teacher->device());
  return [model = std::move(teacher), pass, hidden = states.detach(), unknown, temperature = options.temperature](
             at::Tensor& logits, std::int64_t first, bool differentiate) {
    const at::NoGradGuard no_grad;
    logits = logits.to(at::promote_types(logits.scalar_type(), at::kFloat));
    auto target = model->logits(hidden.narrow(0, first, logits.size(0)), pass).to(logits.options());
    detail::log_softmax_in_place(target.div_(temperature).index_fill_(1, unknown, kBarred));
    detail::log_softmax_in_place(logits.div_(temperature));
    const auto wanted = target.exp();
    auto losses = target.sub_(logits).mul_(wanted).sum(1).mul_(temperature * temperature);
    if (differentiate) logits.exp_().sub_(wanted).mul_(temperature);
    return losses;
  };
}

at::Tensor kl_divergence(const Pass& student, const Pass& teacher, Reduction reduction, const KlOptions& options) {
  require_comparable(student, teacher, options);
  return reduce_over_head(student, kl_to(teacher.model(), teacher.options(), teacher.labelled_hidden(), options),
                          reduction);
}

at::Tensor loss(const std::shared_ptr<const Decoder>& model, const Batch& batch, const PassOptions& options,
                Reduction reduction) {
  return cross_entropy({model, batch, options}, reduction);
}

LossTerm cross_entropy_term(double weight) {
  return {"cross_entropy", [](const Pass& pass) { return cross_entropy(pass, Reduction::sum); }, weight};
}

LossTerm kl_term(double weight, const KlOptions& options) {
  return {"kl",
          [options](const Pass& pass) { return kl_divergence(pass, pass.without_adapter(), Reduction::sum, options); },
          weight};
}

}  // namespace tokengraft
