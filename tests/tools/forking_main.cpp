// Stands before the program's own main, and runs it once for each line of input, in a fork. Most of a short command's
// time goes on loading LibTorch, which is so done once. A line is a JSON object; the reply is the exit code.

#include <cstdio>
#include <filesystem>
#include <iostream>
#include <string>
#include <system_error>
#include <vector>

#include <nlohmann/json.hpp>
#include <sys/wait.h>
#include <unistd.h>

extern "C" int __real_main(int argc, char** argv);

namespace {

void redirect(FILE* stream, const std::string& path, const char* mode) {
  if (std::freopen(path.c_str(), mode, stream) == nullptr) throw std::system_error(errno, std::system_category(), path);
}

int run(const nlohmann::json& request) {
  redirect(stdin, "/dev/null", "r");
  redirect(stdout, request.at("stdout"), "w");
  redirect(stderr, request.at("stderr"), "w");
  std::filesystem::current_path(request.at("cwd").get<std::string>());
  std::vector<std::string> words = request.at("command");
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return __real_main(static_cast<int>(words.size()), argv.data());
}

}  // namespace

extern "C" int __wrap_main() {
  for (std::string line; std::getline(std::cin, line);) {
    const nlohmann::json request = nlohmann::json::parse(line);
    const pid_t child = fork();
    if (child == 0) return run(request);
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) throw std::system_error(errno, std::system_category(), "fork");
    std::cout << (WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status)) << std::endl;
  }
  return 0;
}
