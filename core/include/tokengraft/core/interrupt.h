#pragma once

#include <functional>

namespace tokengraft {

/// While one lives, long operations on its thread call `check` between their steps, often. It stops them by throwing,
/// which leaves files and models as any error does.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  std::function<void()> check_;
  const std::function<void()>* outer_;
};

/// Calls the innermost scope's check, if this thread has one.
void check_interrupt();

}  // namespace tokengraft
