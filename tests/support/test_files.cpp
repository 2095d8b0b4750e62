#include "support/test_files.h"

#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace tokengraft::testing {

namespace fs = std::filesystem;

fs::path data_path(const std::string& relative) { return fs::path(TOKENGRAFT_TEST_DATA) / relative; }

ScratchFolder::ScratchFolder() {
  std::string pattern = fs::temp_directory_path() / "tokengraft-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchFolder::write(const std::string& name, std::string_view content) const {
  fs::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

}  // namespace tokengraft::testing
