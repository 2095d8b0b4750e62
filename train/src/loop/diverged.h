#pragma once

#include "tokengraft/core/error.h"

namespace tokengraft {

/// A loss or a gradient is no longer finite. All the processes of a group throw it at the same step.
class Diverged : public Error {
 public:
  explicit Diverged(const std::string& message) : Error(ErrorKind::limit, message) {}
};

}  // namespace tokengraft
