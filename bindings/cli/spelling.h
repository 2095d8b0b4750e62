#pragma once

#include <optional>
#include <string>

namespace tokengraft::cli {

/// The flag, without its leading dashes, that sets an option of the library. Nothing if no command has one.
std::optional<std::string> flag_of(const std::string& option);

/// A message of the library, with its options spelled as flags.
std::string with_flags(const std::string& message);

}  // namespace tokengraft::cli
