#include "teacher/class_loss.h"

#include <algorithm>
#include <limits>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/softmax_loss.h"
#include "tokengraft/core/error.h"
#include "tokengraft/surgery/token_classes.h"

namespace tokengraft {
namespace {

/// The least log-probability that counts. f32 holds its exponential, and the inverse of that.
constexpr double kLeastLog = -80;

/// [n, V] probabilities to [n, count].
at::Tensor sum_by_class(const at::Tensor& probabilities, const at::Tensor& classes, std::int64_t count) {
  return probabilities.new_zeros({probabilities.size(0), count})
      .scatter_add_(1, classes.expand_as(probabilities), probabilities);
}

}  // namespace

TokenClasses::TokenClasses(const Side& student, const Side& teacher) {
  const auto rows = student.model.config().vocab_size;
  // A class is named by one of the student's ids, until they are numbered.
  auto [ours, theirs] = shared_beginnings(student.spec, rows, teacher.spec, teacher.model.config().vocab_size);
  const auto& ends = student.notation.boundaries.end_ids;
  for (std::int64_t id = 0; id < rows; ++id) {
    const bool is_end = student.notation.bytes_of(id).empty() && std::ranges::count(ends, id) > 0;
    if (ours[id] < 0) ours[id] = is_end && ends.front() < rows ? ends.front() : id;
  }
  const Translator to_student(teacher.notation, student.notation);
  std::vector<std::int64_t> unwritable;
  for (std::int64_t id = 0; id < std::ssize(theirs); ++id) {
    const auto marker = teacher.notation.bytes_of(id).empty() ? to_student.marker_for(id) : std::nullopt;
    if (marker && *marker < rows) theirs[id] = ours[*marker];
    if (theirs[id] < 0) unwritable.push_back(id);
  }
  if (std::ranges::all_of(theirs, [&](auto id) { return id < 0 || student.notation.bytes_of(id).empty(); }))
    fail(ErrorKind::mismatch, "The teacher and the model have no token in common, so it has nothing to teach.");

  std::vector<std::int64_t> numbers(rows, -1);
  for (auto& name : ours) {
    if (numbers[name] < 0) numbers[name] = count_++;
    name = numbers[name];
  }
  std::vector<bool> has_teachers(count_);
  for (auto& name : theirs) {
    if (name >= 0) has_teachers[numbers[name]] = true;
    name = name < 0 ? 0 : numbers[name];
  }
  for (const auto number : ours) can_be_taught_.push_back(has_teachers[number]);
  const auto device = student.model.device();
  of_student_ = at::tensor(ours).to(device);
  of_teacher_ = at::tensor(theirs).to(device);
  unwritable_ = at::tensor(unwritable, at::kLong).to(device);
}

// With the student's p, its classes' P, the teacher's classes' Q, and a label y in class c:
//   loss = sum(Q log(Q / P)) + log P[c] - log p[y],   gradient = p - p ((Q - one_hot(c)) / P)[class] - one_hot(y).
// Where only the label counts, the terms with P are absent.
ChunkLoss TokenClasses::loss(std::shared_ptr<const Decoder> teacher, const at::Tensor& states, const at::Tensor& labels,
                             const at::Tensor& taught) const {
  return [teacher = std::move(teacher), states, labels, taught, count = count_, ours = of_student_,
          theirs = of_teacher_, unwritable = unwritable_](at::Tensor& logits, std::int64_t first, bool differentiate) {
    const at::NoGradGuard no_grad;
    const auto size = logits.size(0);
    const auto label = labels.narrow(0, first, size).unsqueeze(1);
    const auto own_class = ours.take(label);
    logits = detail::log_softmax_in_place(logits).clamp_min_(kLeastLog);
    const auto counts = taught.narrow(0, first, size).unsqueeze(1).to(logits.dtype());
    const auto label_log = logits.gather(1, label);
    const auto given = sum_by_class(logits.exp_(), ours, count);
    const auto own_share = given.gather(1, own_class);

    auto target = teacher->logits(states.narrow(0, first, size), {none}).to(logits.options());
    target.index_fill_(1, unwritable, -std::numeric_limits<double>::infinity());
    const auto wanted = sum_by_class(at::softmax_out(target, target, 1), theirs, count).mul_(counts);
    const auto ratios = wanted / given;
    const auto logs = given.copy_(ratios).clamp_min_(std::numeric_limits<float>::min()).log_();
    const auto losses = logs.mul_(wanted).sum(1, /*keepdim=*/true) + counts * own_share.log() - label_log;
    if (differentiate) {
      ratios.scatter_add_(1, own_class, -counts / own_share);
      logits.addcmul_(logits, ratios.gather(1, ours.expand_as(logits)), -1)
          .scatter_add_(1, label, at::full_like(counts, -1));
    }
    return losses.squeeze(1);
  };
}

}  // namespace tokengraft
