// Adds two special tokens to a model.
//   example_add_tokens MODEL OUT

#include "tokengraft/surgery/add_tokens.h"

#include <iostream>

#include "tokengraft/core/error.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc != 3) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL OUT");

  const auto base = tg::Checkpoint::open(argv[1]);
  const auto edit = tg::add_tokens(base, {"<tool>", "</tool>"}, {.special = true});
  tg::save(tg::apply(edit, base), argv[2]);

  for (const auto& [token, id] : edit.added) std::cout << token << " has id " << id << '\n';
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
