#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tokengraft/core/json.h"

namespace c10d {
class ProcessGroup;
}

namespace tokengraft::cli {

/// A command that a signal stopped exits with this plus its number, as a shell reports it.
inline constexpr int kSignalled = 128;

/// Gives the group of processes that run one command together on that kind of device.
using JoinGroup = std::function<c10d::ProcessGroup*(const std::string& device)>;

/// What a command accepts. It keeps CLI11, which is slow to compile, out of the commands.
struct Flags {
  using Pairs = std::vector<std::pair<std::string, std::string>>;  ///< Of a flag that takes two values.

  /// A `bool` is a switch; a vector repeats. Any other target's present value is the default.
  using Target = std::variant<bool*, std::string*, std::int64_t*, std::uint64_t*, double*, std::optional<std::string>*,
                              std::optional<std::int64_t>*, std::optional<double>*, std::vector<std::string>*, Pairs*>;
  struct Flag {
    std::string name;  ///< "MODEL" for a positional argument, else "--steps" or "-o,--output".
    Target target;
    std::string help;
    bool required = false;
    bool is_list = false;  ///< Its one value has commas between items, which a file of flags may give as an array.
  };

  void add(std::string name, Target target, std::string help) {
    all.push_back({std::move(name), target, std::move(help)});
  }
  void add_list(std::string name, Target target, std::string help) {
    all.push_back({std::move(name), target, std::move(help), false, true});
  }
  void require(std::string name, Target target, std::string help) {
    all.push_back({std::move(name), target, std::move(help), true});
  }

  std::vector<Flag> all;
};

struct Result {
  Json json = Json::object();  ///< Printed with --json.
  std::string text;            ///< Printed without it.
  int exit_code = 0;
  bool silent = false;  ///< Another process of the group prints it.
};

/// A subcommand.
class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Flags& flags) = 0;
  virtual Result run() = 0;

  /// Those that it declares, and those of every command.
  Flags all_flags() {
    Flags flags;
    declare(flags);
    flags.add("--json", &json_output, "Print one JSON object");
    flags.add("--threads", &threads, "Threads to compute with (default: one a core)");
    flags.add("--config", &config, "A TOML file of flags, as in: steps = 100. The command line overrides it");
    return flags;
  }

  [[nodiscard]] virtual bool shares_work() const { return false; }

  /// Whether it makes and frees large tensors again and again: see MemoryReuse.
  [[nodiscard]] virtual bool reuses_memory() const { return false; }

  /// Whether it writes to stdout as it goes, where a line of progress would cut into its text.
  [[nodiscard]] virtual bool streams() const { return false; }

  bool json_output = false;  ///< If set, `run` must print nothing to stdout.
  std::optional<std::int64_t> threads;
  std::optional<std::string> config;
  JoinGroup join_group;  ///< Null in a process that runs alone.
};

struct CommandEntry {
  std::string name;  ///< "inspect", or "embeddings export" for a command in a group.
  std::string summary;
  std::function<std::unique_ptr<Command>()> make;
};

std::vector<CommandEntry>& registered_commands();

/// A constant of this type, in a file under commands/, adds a command to the program.
template <class CommandType>
struct Registration {
  Registration(const char* name, const char* summary) {
    registered_commands().push_back({name, summary, [] { return std::make_unique<CommandType>(); }});
  }
};

/// Parses the arguments, runs one command and returns the exit code.
int run_program(int argc, const char* const* argv, const JoinGroup& join_group = nullptr);

}  // namespace tokengraft::cli
