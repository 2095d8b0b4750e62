#pragma once

#include "objectives/head_reducer.h"
#include "teacher/translator.h"

namespace tokengraft {

/// The classes in which the predictions of a student and of a teacher with other tokens are compared. A class is a
/// token that both have, with all that begin as it does; or the end of a text; or another marker.
class TokenClasses {
 public:
  struct Side {
    const TokenizerSpec& spec;
    const Notation& notation;
    const Decoder& model;
  };

  TokenClasses(const Side& student, const Side& teacher);

  /// False for a student's token that the teacher has no way to begin.
  [[nodiscard]] bool can_be_taught(std::int64_t id) const { return can_be_taught_[id]; }

  /// See `Teacher::loss`. There is one of `labels` [n] and of the teacher's `states` [n, d] for each labelled token.
  /// `taught` [n] is false where only the label counts.
  [[nodiscard]] ChunkLoss loss(std::shared_ptr<const Decoder> teacher, const at::Tensor& states,
                               const at::Tensor& labels, const at::Tensor& taught) const;

 private:
  std::int64_t count_ = 0;
  at::Tensor of_student_;  ///< I64 [V]
  at::Tensor of_teacher_;
  at::Tensor
      unwritable_;  ///< The teacher's ids that the student has no way to begin. They are left out of its softmax.
  std::vector<bool> can_be_taught_;
};

}  // namespace tokengraft
