#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace tokengraft {

/// A message names an option between backticks, as the options structs do, and may give it a value: `force`,
/// `lora.rank`, `init=pieces`.
struct OptionMention {
  std::string name;
  std::string value;  ///< May be empty.
};

/// `message`, with each such mention as `spell` gives it; nothing leaves one as it is. Quoted text, which comes from a
/// file or a user, is left alone.
std::string spell_options(std::string_view message,
                          const std::function<std::optional<std::string>(const OptionMention&)>& spell);

}  // namespace tokengraft
