#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <iostream>
#include <list>
#include <new>
#include <utility>

#include <ATen/Parallel.h>
#include <CLI/CLI.hpp>
#include <unistd.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"

#include "command.h"
#include "config_file.h"
#include "memory_reuse.h"
#include "progress_bar.h"
#include "progress_lines.h"
#include "spelling.h"
#include "stop_signals.h"

namespace tokengraft::cli {
namespace {

constexpr int kFailure = 2;
constexpr int kMaxThreads = 1024;

/// Decimal only and without wrapping, where CLI11 would read "010" as 8.
template <class Number>
Number parse_number(const std::string& flag, const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(static_cast<double>(value))) {
    throw CLI::ValidationError(
        flag, concat(in_quotes(text), " is not ", std::is_integral_v<Number> ? "a whole" : "a", " number in range"));
  }
  return value;
}

/// CLI11 would read [[11]] as [1], and give a flag of two values a list for [a]. It undoes this doubling instead.
std::string shielded(const std::string& value) {
  if (!value.starts_with('[') || !value.ends_with(']')) return value;
  std::string doubled;
  for (const char each : value) doubled.append(2, each);
  return doubled;
}

/// The last one first, as CLI11 takes them.
std::vector<std::string> shielded_arguments(int argc, const char* const* argv) {
  std::vector<std::string> all;
  for (int i = argc - 1; i > 0; --i) {
    const std::string word = argv[i];
    const auto end = word.find_first_not_of("abcdefghijklmnopqrstuvwxyz-");
    const auto value = word.starts_with("--") && end != std::string::npos && word[end] == '=' ? end + 1 : 0;
    all.push_back(word.substr(0, value) + shielded(word.substr(value)));
  }
  return all;
}

template <class Value>
CLI::Option* add_value(CLI::App& app, const Flags::Flag& flag, const std::function<void(Value)>& store) {
  // Not the values that it is handed: after a lone {}, those have a mark of CLI11's.
  const auto parse = [store, name = flag.name, &app, index = app.get_options().size()](const CLI::results_t&) {
    for (const auto& text : app.get_options()[index]->results()) {
      if constexpr (std::is_same_v<Value, std::string>) {
        store(text);
      } else {
        store(parse_number<Value>(name, text));
      }
    }
    return true;
  };
  return app.add_option(flag.name, parse, flag.help)->type_name(std::is_same_v<Value, std::string> ? "TEXT" : "N");
}

struct FlagAdder {
  CLI::App& app;
  const Flags::Flag& flag;

  CLI::Option* operator()(bool* target) const { return app.add_flag(flag.name, *target, flag.help); }
  CLI::Option* operator()(std::vector<std::string>* target) const {
    return add_value<std::string>(app, flag, [target](std::string value) { target->push_back(std::move(value)); })
        ->take_all();
  }
  CLI::Option* operator()(Flags::Pairs* target) const {
    const auto parse = [target](const CLI::results_t& values) {
      for (std::size_t i = 0; i + 1 < values.size(); i += 2) target->emplace_back(values[i], values[i + 1]);
      return true;
    };
    return app.add_option(flag.name, parse, flag.help)->type_name("TEXT N")->type_size(2)->take_all();
  }

  template <class Value>
  CLI::Option* operator()(std::optional<Value>* target) const {
    return add_value<Value>(app, flag, [target](Value value) { *target = std::move(value); });
  }
  template <class Value>
  CLI::Option* operator()(Value* target) const {
    return add_value<Value>(app, flag, [target](Value value) { *target = std::move(value); })
        ->default_str(flag.required ? "" : concat(*target));
  }
};

struct Subcommand {
  std::string name;
  std::unique_ptr<Command> command;
  CLI::App* app = nullptr;
  std::vector<std::pair<Flags::Flag, CLI::Option*>> options;
};

/// Gives the options that the command line left unset their values from the file of flags.
void follow_config(const Subcommand& chosen, const std::string& path) {
  // These say one thing in three ways, so one on the command line beats all three.
  const auto is_length = [](const auto& each) {
    return each.first.name == "--steps" || each.first.name == "--epochs" || each.first.name == "--minutes";
  };
  const bool has_length =
      std::ranges::any_of(chosen.options, [&](const auto& each) { return is_length(each) && !each.second->empty(); });
  for (auto [key, values] : read_config(path, chosen.name)) {
    const auto found = std::ranges::find_if(chosen.options, [&](const auto& each) {
      const CLI::Option& option = *each.second;
      return option.check_lname(key) || option.check_sname(key) || lower_case(option.get_name()) == key;
    });
    if (found == chosen.options.end() || key == "config") {
      fail(ErrorKind::usage, in_quotes(path), " sets ", in_quotes(key), ", which is no flag of ",
           in_quotes(chosen.name), ". Flags of one command alone go below [its name].");
    }
    const auto& [flag, option] = *found;
    if (!option->empty() || values.empty() || (has_length && is_length(*found))) continue;
    if (!option->get_type_name().starts_with("TEXT") && values.front().empty())
      fail(ErrorKind::usage, in_quotes(path), " gives ", in_quotes(key), " no value.");
    if (flag.is_list) values = {CLI::detail::join(values)};
    if (values.size() > 1 && option->get_multi_option_policy() != CLI::MultiOptionPolicy::TakeAll)
      fail(ErrorKind::usage, in_quotes(path), " gives ", in_quotes(key), " several values, and it takes one.");
    for (const auto& value : values) option->add_result(shielded(value));
  }
}

CLI::App* add_subcommand(CLI::App& program, const CommandEntry& entry) {
  const auto space = entry.name.find(' ');
  if (space == std::string::npos) return program.add_subcommand(entry.name, entry.summary);
  const auto group_name = entry.name.substr(0, space);
  const auto name = entry.name.substr(space + 1);
  const auto groups = program.get_subcommands([&](CLI::App* app) { return app->get_name() == group_name; });
  CLI::App* group = groups.empty() ? program.add_subcommand(group_name)->require_subcommand(1) : groups.front();
  group->description(groups.empty() ? "Subcommands: " + name : group->get_description() + ", " + name);
  return group->add_subcommand(name, entry.summary);
}

/// While it lives, warnings and notes go to stderr with their options spelled as flags.
class Messages {
 public:
  Messages() = default;
  Messages(const Messages&) = delete;
  Messages& operator=(const Messages&) = delete;
  ~Messages() {
    set_warning_handler(std::move(earlier_warnings_));
    set_notice_handler(std::move(earlier_notices_));
  }

 private:
  static WarningHandler printer(const char* label) {
    return [label](const std::string& message) {
      const char* over_any_bar = isatty(STDERR_FILENO) != 0 ? "\33[K" : "";
      std::cerr << concat(over_any_bar, label, with_flags(message), '\n');
    };
  }

  WarningHandler earlier_warnings_ = set_warning_handler(printer("warning: "));
  WarningHandler earlier_notices_ = set_notice_handler(printer("note: "));
};

/// A bar on a terminal, and else lines. Of torchrun's processes, only the first shows any.
std::unique_ptr<ProgressDisplay> progress_display(const Subcommand& chosen) {
  const double seconds = progress_seconds();
  const char* rank = chosen.command->join_group ? std::getenv("RANK") : nullptr;
  if (seconds == 0 || (rank != nullptr && std::string_view(rank) != "0")) return nullptr;
  if (isatty(STDERR_FILENO) != 0) return terminal_bar();
  return progress_lines(chosen.name, seconds, /*always=*/!chosen.command->streams());
}

int execute(const Subcommand& chosen) {
  const StopSignals signals;
  const Messages messages;
  std::string problem;
  try {
    if (const auto threads = chosen.command->threads) {
      if (*threads < 1 || *threads > kMaxThreads) {
        fail(ErrorKind::usage, "--threads must be from 1 to ", kMaxThreads, ".");
      }
      at::set_num_threads(static_cast<int>(*threads));
    }
    if (chosen.command->join_group && !chosen.command->shares_work())
      fail(ErrorKind::usage, "Only 'train' runs in many processes. Start this command without torchrun.");
    std::optional<MemoryReuse> reuse;
    if (chosen.command->reuses_memory()) reuse.emplace();
    const Result result = [&] {
      const ProgressScope progress(progress_display(chosen));
      return chosen.command->run();
    }();
    if (result.silent) return result.exit_code;
    std::cout << (chosen.command->json_output ? dump_json(result.json) + '\n' : result.text) << std::flush;
    if (std::cout) return result.exit_code;
    problem = "Cannot write to standard output.";
  } catch (const Stopped& stop) {
    return kSignalled + stop.signal;
  } catch (const c10::Error& error) {
    problem = error.what_without_backtrace();
  } catch (const std::bad_alloc&) {
    problem = "Out of memory.";
  } catch (const std::exception& error) {
    problem = error.what();
  }
  std::cerr << chosen.name << ": " << with_flags(problem) << '\n';
  return kFailure;
}

}  // namespace

std::vector<CommandEntry>& registered_commands() {
  static std::vector<CommandEntry> entries;
  return entries;
}

int run_program(int argc, const char* const* argv, const JoinGroup& join_group) {
  CLI::App program("Changes a language model's vocabulary and trains what the change needs.", "tokengraft");
  program.set_version_flag("--version", "tokengraft " TOKENGRAFT_VERSION);
  program.require_subcommand(0, 1);

  std::ranges::sort(registered_commands(), {}, &CommandEntry::name);
  std::list<Subcommand> subcommands;
  for (const auto& entry : registered_commands()) {
    auto& added = subcommands.emplace_back(Subcommand{entry.name, entry.make(), add_subcommand(program, entry)});
    added.command->join_group = join_group;
    const auto flags = added.command->all_flags();
    for (const auto& flag : flags.all)
      added.options.emplace_back(flag, std::visit(FlagAdder{*added.app, flag}, flag.target)->required(flag.required));
    // CLI11's own option for this serves a program, and not its commands. The file may hold flags that are required.
    added.app->get_option("--config")
        ->callback_priority(CLI::CallbackPriority::PreRequirementsCheck)
        ->each([&added](const std::string& path) {
          try {
            follow_config(added, path);
          } catch (const Error& error) {
            throw CLI::ValidationError(error.what());
          }
        });
  }

  try {
    program.parse(shielded_arguments(argc, argv));
  } catch (const CLI::ParseError& error) {
    return program.exit(error) == 0 ? 0 : kFailure;
  }
  for (const auto& subcommand : subcommands) {
    if (subcommand.app->parsed()) return execute(subcommand);
  }
  std::cerr << program.help();
  return kFailure;
}

}  // namespace tokengraft::cli
