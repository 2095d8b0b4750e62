#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tokengraft/core/error.h"

/// `expression` must throw our Error, with `part` in its message.
#define CHECK_FAILS(expression, part) \
  CHECK_THAT(tokengraft::testing::failure_of([&] { (void)(expression); }), Catch::Matchers::ContainsSubstring(part))

namespace tokengraft::testing {

/// The message of the Error that `action` throws; empty if it throws none.
inline std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

/// Collects the warnings given while it lives, one a line.
class CapturedWarnings {
 public:
  CapturedWarnings() : previous_(set_warning_handler([this](const std::string& message) { text += message + '\n'; })) {}
  CapturedWarnings(const CapturedWarnings&) = delete;
  CapturedWarnings& operator=(const CapturedWarnings&) = delete;
  ~CapturedWarnings() { set_warning_handler(previous_); }

  std::string text;

 private:
  WarningHandler previous_;
};

}  // namespace tokengraft::testing
