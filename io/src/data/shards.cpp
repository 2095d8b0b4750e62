#include "data/shards.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"

#include "bytes/system_error.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// What lies beside the shards of a data set.
bool is_bookkeeping(const std::string& name) {
  return std::ranges::any_of(std::array{".", "_", "~$", "readme", "license", "licence", "cache-", "dataset_info",
                                        "dataset_dict.json", "state.json", "thumbs.db", "desktop.ini"},
                             [&](const char* start) { return name.starts_with(start); });
}

bool is_split(const std::string& name, std::initializer_list<std::string_view> splits) {
  return std::ranges::any_of(splits, [&](std::string_view split) {
    return name.starts_with(split) && name.find_first_of("-._") == split.size();
  });
}

}  // namespace

std::vector<fs::path> shards_of(const fs::path& path) {
  if (std::error_code reported_on_opening; !fs::is_directory(path, reported_on_opening)) return {path};
  std::set<std::string> files;
  std::set<std::string> folders;
  with_system_errors("read", [&] {
    for (const auto& entry : fs::directory_iterator(path)) {
      const std::string name = entry.path().filename();
      if (!is_bookkeeping(lower_case(name))) (entry.is_directory() ? folders : files).insert(name);
    }
  });
  const auto name = in_quotes(path.string());
  if (!folders.empty())
    fail(ErrorKind::usage, name, " has folders in it: ", some_of(folders),
         ". Name a folder that holds only shards, or the files.");
  if (files.empty()) fail(ErrorKind::not_found, name, " holds no data files.");
  const auto training =
      std::ranges::find_if(files, [](const auto& file) { return is_split(lower_case(file), {"train"}); });
  const auto judging = std::ranges::find_if(files, [](const auto& file) {
    return is_split(lower_case(file), {"test", "validation", "valid", "val", "dev", "eval"});
  });
  if (training != files.end() && judging != files.end())
    fail(ErrorKind::usage, name, " holds two splits, in ", in_quotes(*training), " and ", in_quotes(*judging),
         ". Name the files of one.");
  std::vector<fs::path> shards;
  shards.reserve(files.size());
  for (const auto& file : files) shards.push_back(path / file);
  return shards;
}

}  // namespace tokengraft
