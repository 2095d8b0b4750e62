#include <csignal>

#include "command.h"

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit is then a failed write, with a message.
  return tokengraft::cli::run_program(argc, argv);
}
