#include "edit_flags.h"

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft::cli {

std::pair<std::string, std::string> split_assignment(const std::string& flag, const std::string& value) {
  const auto sign = value.find('=');
  if (sign == std::string::npos)
    fail(ErrorKind::usage, flag, " takes two values joined by '=', not ", in_quotes(value), ".");
  return {value.substr(0, sign), value.substr(sign + 1)};
}

void EditFlags::declare(Flags& flags) {
  output.declare(flags, "The model folder to write");
  flags.add("--init", &init.method, "How new rows start: mvn, mean, zeros or copy:TOKEN");
  flags.add("--epsilon", &init.epsilon, "Scales the covariance of mvn");
  flags.add("--seed", &init.seed, "Seeds the draw");
  tables.declare(flags);
  flags.add("--link", &link, "Hard-link unchanged shards instead of copying them");
  flags.add("--dry-run", &dry_run, "Check and report the edit, and write nothing");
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

Result EditFlags::finish(const VocabEdit& edit, const Checkpoint& edited) const {
  auto options = output.save_options();
  options.link = link;
  if (dry_run) {
    check_target(output.path, edited, options);
  } else {
    save(edited, output.path, options);
  }

  Result result{{{"old_rows", edit.old_rows},
                 {"new_rows", edit.new_rows()},
                 {"added", Json::object()},
                 {"existing", Json::object()},
                 {"dry_run", dry_run}}};
  for (const auto& [token, id] : edit.added) result.json["added"][token] = id;
  for (const auto& [token, id] : edit.existing) result.json["existing"][token] = id;

  constexpr std::size_t kShown = 20;
  std::ostringstream text;
  for (std::size_t i = 0; i < std::min(kShown, edit.added.size()); ++i)
    text << edit.added[i].second << '\t' << printable(edit.added[i].first) << '\n';
  if (edit.added.size() > kShown) text << "and " << edit.added.size() - kShown << " more\n";
  if (edit.tokenizer) {
    for (const auto& [from, to] : edit.tokenizer->renames)
      text << in_quotes(from) << " is now " << in_quotes(to) << '\n';
    for (const auto& [role, token] : edit.tokenizer->roles)
      text << "The " << role << " token is now " << in_quotes(token) << '\n';
  }
  text << (dry_run ? "Would write " : "Wrote ") << printable(output.path) << ": " << edit.old_rows << " rows before, "
       << edit.new_rows() << " now.\n";
  result.text = text.str();

  constexpr double kVisibleEpsilon = 1e-4;
  if (edit.added.size() > 1 && (init.method == "mvn" || init.method == "auto") && init.epsilon < kVisibleEpsilon) {
    warn(concat("At epsilon ", init.epsilon,
                " the new rows are near twins: the model cannot tell them apart until they are trained."));
  }
  return result;
}

}  // namespace tokengraft::cli
