#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tokengraft/train/open_model.h"
#include "tokengraft/train/training_data.h"

namespace tokengraft {

/// A model whose predictions another one learns, whatever their tokenizers: see docs/teachers.md. Copies share it.
class Teacher {
 public:
  /// Loads `teacher` as the student was loaded: on its device, in its precision, and quantised as it is. A matrix that
  /// both have is not loaded again, unless it is quantised. One that shares none may have a `dtype` of its own.
  Teacher(const Checkpoint& teacher, const OpenModel& student, std::optional<Precision> dtype = std::nullopt);

  /// In nats, where the student's pass has a label. With equal tokenizers it is `kl_divergence`.
  ///
  /// Otherwise the teacher reads the same text in its own tokens, and every token of either is classed by the shared
  /// token that it begins with. Where both have just ended a token, the loss is the KL of the classes, plus the label's
  /// cross-entropy within its class. Elsewhere it is the label's cross-entropy.
  [[nodiscard]] at::Tensor loss(const Pass& student, Reduction reduction = Reduction::mean) const;

  /// Texts that the teacher writes, and chats if it has a template, in the student's ids. They never end. An item has
  /// about `seq_len` tokens, and depends on its number and `seed` alone. They are written many at a time, so take them
  /// in order.
  [[nodiscard]] BatchSource samples(std::int64_t seq_len, std::uint64_t seed = 0) const;

  [[nodiscard]] std::shared_ptr<const Decoder> model() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

LossTerm teacher_term(const Teacher& teacher, double weight = 1);

}  // namespace tokengraft
