#include <map>
#include <sstream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "command.h"

namespace tokengraft::cli {
namespace {

/// A word that may come next, and its help.
using Offers = std::map<std::string, std::string>;

/// By the words of the command so far, which are none for the program itself.
std::map<std::string, Offers> all_offers() {
  std::map<std::string, Offers> offers;
  offers[""]["--version"] = "Print the version";
  for (const auto& entry : registered_commands()) {
    const auto space = entry.name.find(' ');
    const bool in_group = space != std::string::npos;
    offers[""][entry.name.substr(0, space)] = in_group ? "A group of commands" : entry.summary;
    if (in_group) offers[entry.name.substr(0, space)][entry.name.substr(space + 1)] = entry.summary;

    const auto command = entry.make();
    for (const auto& flag : command->all_flags().all) {
      std::istringstream names(flag.name);
      for (std::string name; std::getline(names, name, ',');) {
        if (name.starts_with('-')) offers[entry.name][name] = flag.help;
      }
    }
  }
  for (auto& each : offers) each.second["--help"] = "Describe this command";
  return offers;
}

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

/// The branches of a `case` over the words so far, which set the array `offers`. Longer commands come first. After a
/// whole command, only a word that starts with a dash is one of ours; others are left to the shell, as file names.
std::string branches(bool with_help) {
  std::string text;
  const auto offers = all_offers();
  for (auto each = offers.rbegin(); each != offers.rend(); ++each) {
    const bool is_whole = each->second.contains("--json");
    text += concat("    ", shell_word(each->first + ' '), is_whole ? "*) [[ $current == -* ]] && " : ") ", "offers=(");
    for (const auto& [word, help] : each->second) text += ' ' + shell_word(with_help ? word + ':' + help : word);
    text += " ) ;;\n";
  }
  return text;
}

std::string bash_script() {
  return R"sh(_tokengraft() {
  local current=${COMP_WORDS[COMP_CWORD]} offers=()
  case "${COMP_WORDS[*]:1:COMP_CWORD-1} " in
)sh" + branches(/*with_help=*/false) +
         R"sh(  esac
  mapfile -t COMPREPLY < <(compgen -W "${offers[*]}" -- "$current")
}
complete -o default -F _tokengraft tokengraft
)sh";
}

std::string zsh_script() {
  return R"sh(_tokengraft() {
  local current=$words[CURRENT]
  local -a offers
  case "${words[2,CURRENT-1]} " in
)sh" + branches(/*with_help=*/true) +
         R"sh(  esac
  if (($#offers)); then _describe tokengraft offers; else _files; fi
}
compdef _tokengraft tokengraft
)sh";
}

class Completion final : public Command {
  void declare(Flags& flags) override { flags.require("SHELL", &shell_, "bash or zsh"); }

  Result run() override {
    const auto shell = lower_case(shell_);
    if (shell != "bash" && shell != "zsh")
      fail(ErrorKind::unsupported, "Unknown shell ", in_quotes(shell_), ". Supported: bash, zsh.");
    const auto script = shell == "bash" ? bash_script() : zsh_script();
    return {{{"script", script}}, script};
  }

  std::string shell_;
};

const Registration<Completion> completion_command("completion", "Print a script that completes commands and flags");

}  // namespace
}  // namespace tokengraft::cli
