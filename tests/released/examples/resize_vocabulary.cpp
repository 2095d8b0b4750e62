// Pads a model's tables to a multiple of 64 rows, which matrix kernels and tensor parallelism prefer.
//   example_resize_vocabulary MODEL OUT

#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/resize.h"

namespace tg = tokengraft;

int main(int argc, char** argv) try {
  if (argc != 3) tg::fail(tg::ErrorKind::usage, "usage: ", argv[0], " MODEL OUT");

  const auto base = tg::Checkpoint::open(argv[1]);
  const auto edit = tg::resize(base, {.multiple_of = 64});
  const auto resized = tg::apply(edit, base);
  tg::save(resized, argv[2]);

  for (const auto& table : tg::find_tables(resized).all) {
    std::cout << table.name << ": " << tg::shape_text(base.tensor(table.name).shape()) << " -> "
              << tg::shape_text(resized.tensor(table.name).shape()) << '\n';
  }
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
