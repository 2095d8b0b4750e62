#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "command.h"

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit is then a failed write, with a message.
  const int code = tokengraft::cli::run_program(argc, argv);
  std::fflush(nullptr);
  std::quick_exit(code);  // Undoing LibTorch's table of operators takes longer than many a command.
}
