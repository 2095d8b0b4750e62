#include "spelling.h"

#include <algorithm>
#include <map>
#include <set>

#include "tokengraft/core/option_names.h"

#include "command.h"

namespace tokengraft::cli {
namespace {

std::set<std::string> all_flags() {
  std::set<std::string> names;
  for (const auto& entry : registered_commands()) {
    Flags flags;
    entry.make()->declare(flags);
    for (const auto& flag : flags.all) names.insert(flag.name.substr(flag.name.rfind(',') + 1));
  }
  return names;
}

}  // namespace

std::optional<std::string> flag_of(const std::string& option) {
  static const std::map<std::string, std::string> irregular = {{"blzt.vocab", "vocab"},
                                                               {"engram.head_width", "engram-width"},
                                                               {"engram_learning_rate", "engram-lr"},
                                                               {"hints.axes", "vocab-axis"},
                                                               {"hints.input", "table"},
                                                               {"learning_rate", "lr"},
                                                               {"lora.dora", "dora"},
                                                               {"lora.rank_stabilized", "rslora"},
                                                               {"low_memory", "low-mem"},
                                                               {"max_gradient_norm", "clip"},
                                                               {"module_learning_rate", "modules-lr"},
                                                               {"modules", "train-modules"},
                                                               {"ranges", "range"},
                                                               {"renames", "rename"},
                                                               {"roles", "role"},
                                                               {"row_learning_rate", "rows-lr"},
                                                               {"scripts", "script"},
                                                               {"tokens", "token"}};
  static const auto known = all_flags();

  auto flag = irregular.contains(option) ? irregular.at(option) : option;
  std::ranges::replace_if(flag, [](char c) { return c == '_' || c == '.'; }, '-');
  return known.contains("--" + flag) ? std::optional(flag) : std::nullopt;
}

std::string with_flags(const std::string& message) {
  return spell_options(message, [](const OptionMention& option) -> std::optional<std::string> {
    const auto flag = flag_of(option.name);
    if (!flag) return std::nullopt;
    return "--" + *flag + (option.value.empty() ? "" : ' ' + option.value);
  });
}

}  // namespace tokengraft::cli
