#include "table_flags.h"

#include "tokengraft/core/error.h"

namespace tokengraft::cli {

std::pair<std::string, std::string> split_assignment(const std::string& flag, const std::string& value) {
  const auto sign = value.find('=');
  if (sign == std::string::npos)
    fail(ErrorKind::usage, flag, " takes two values joined by '=', not ", in_quotes(value), ".");
  return {value.substr(0, sign), value.substr(sign + 1)};
}

void TableFlags::declare(Flags& flags) {
  flags.add("--table", &table, "The input table's name, if it is not recognised");
  flags.add("--vocab-axis", &axes, "NAME=AXIS or NAME=none for a tensor that is not recognised; * matches anything");
}

TableHints TableFlags::hints() const {
  TableHints hints{.input = table};
  for (const auto& value : axes) {
    const auto [name, axis] = split_assignment("--vocab-axis", value);
    const bool is_digit = axis.size() == 1 && axis[0] >= '0' && axis[0] <= '9';
    if (!is_digit && axis != "none")
      fail(ErrorKind::usage, "--vocab-axis takes an axis number or 'none', not ", in_quotes(axis), ".");
    hints.axes[name] = is_digit ? std::optional<std::int64_t>(axis[0] - '0') : std::nullopt;
  }
  return hints;
}

}  // namespace tokengraft::cli
