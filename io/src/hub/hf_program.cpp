#include "hub/hf_program.h"

#include <cerrno>
#include <cstdint>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tokengraft/core/error.h"

#include "hub/variable.h"

namespace tokengraft {
namespace {

enum class Chatter : std::uint8_t { shown, hidden };

bool start(std::vector<std::string>& words, Chatter chatter, pid_t& child) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (auto& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (chatter == Chatter::hidden) posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);  // Our stdout may be one JSON object.
  const int refused = posix_spawnp(&child, arguments.front(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return refused == 0;
}

std::string run_download(const HubName& name, const std::vector<std::string>& arguments, Chatter chatter) {
  std::vector<std::string> words = {"hf", "download", name.model};
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.insert(words.end(), {"--revision", name.revision});
  const auto command =
      concat(" hf download ", name.model, name.revision == "main" ? "" : " --revision " + name.revision);
  pid_t child = 0;
  if (!start(words, chatter, child)) {
    // The Python package says which interpreter has huggingface_hub, as its environment need not be on PATH.
    words.front() = "huggingface_hub.cli.hf";
    words.insert(words.begin(), {variable("TOKENGRAFT_PYTHON"), "-P", "-m"});
    if (!start(words, chatter, child))
      return "The 'hf' program is not on PATH. Install huggingface_hub, then run:\n " + command;
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0 ? "" : "This download failed:\n " + command;
}

}  // namespace

// Every release takes two or more file names for globs. `--include` would not do: before 1.0 only its last use counts,
// and since then each use takes one glob.
std::string download_files(const HubName& name, const std::vector<std::string>& globs) {
  auto arguments = globs;
  for (auto& glob : arguments) {
    if (glob.starts_with('-')) glob.replace(0, 1, "[-]");  // It would be taken for a flag.
  }
  return run_download(name, arguments, Chatter::shown);
}

bool hub_answers(const HubName& name, const std::string& file) {
  return run_download(name, {file, "--force-download"}, Chatter::hidden).empty();
}

std::string literal_glob(const std::string& file) {
  std::string glob;
  for (const char c : file) glob += c == '*' || c == '?' || c == '[' ? concat('[', c, ']') : std::string(1, c);
  return glob;
}

}  // namespace tokengraft
