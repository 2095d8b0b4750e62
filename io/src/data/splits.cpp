#include "data/splits.h"

#include <algorithm>
#include <functional>
#include <map>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

/// The splits whose keywords stand in `name` as words. The keywords, and what parts words, are those of `datasets`;
/// we add "heldout" and "holdout", and take "testset" or "TestData" for "test".
std::string splits_named_in(const std::filesystem::path& name) {
  static const std::map<std::string, char> keywords = {
      {"train", 't'}, {"training", 't'}, {"validation", 'v'}, {"valid", 'v'},      {"dev", 'v'},     {"val", 'v'},
      {"test", 'e'},  {"testing", 'e'},  {"eval", 'e'},       {"evaluation", 'e'}, {"heldout", 'e'}, {"holdout", 'e'}};
  const auto text = lower_case(name.string()) + '/';
  std::set<char> splits;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = text.find_first_of("/-._ 0123456789", start);
    auto word = text.substr(start, end - start);
    for (const std::string_view tail : {"set", "data"}) {
      if (word.ends_with(tail)) word.resize(word.size() - tail.size());
    }
    if (const auto found = keywords.find(word); found != keywords.end()) splits.insert(found->second);
  }
  return {splits.begin(), splits.end()};
}

/// Whether a folder or the file is called nothing but a split to judge by, as test.jsonl or dev2/ is.
bool is_plainly_held_out(const std::filesystem::path& file) {
  return std::ranges::any_of(file, [](const std::filesystem::path& part) {
    const auto stem = part.string().substr(0, part.string().find('.'));
    const auto word = stem.substr(0, stem.find_first_of("-_ 0123456789"));
    const auto splits = splits_named_in(word);
    return !splits.empty() && splits != "t" && stem.find_first_not_of("-_ 0123456789of", word.size()) == stem.npos;
  });
}

/// imdb.arrow for imdb-test.arrow or eval_imdb.arrow. Empty unless a word of its name is a split to judge by.
std::string training_twin(const std::filesystem::path& file) {
  const auto name = file.filename().string();
  for (std::size_t start = 0, end = 0; start < name.size(); start = end + 1) {
    end = std::min(name.size(), name.find_first_of("-._ ", start));
    if (const auto splits = splits_named_in(name.substr(start, end - start)); splits.empty() || splits == "t") continue;
    return file.parent_path() / std::string(name).erase(start == 0 ? 0 : start - 1, end - start + 1);
  }
  return "";
}

/// `push_to_hub` writes a split of any name as data/NAME-00000-of-00002.parquet.
std::string split_of_pushed(const std::filesystem::path& file) {
  constexpr std::size_t kNumberSize = 6;
  const auto name = file.filename().string();
  const auto of = name.rfind("-of-");
  const bool is_shard = file.parent_path() == "data" && of != std::string::npos && of > kNumberSize &&
                        name[of - kNumberSize] == '-' &&
                        name.find_first_not_of("0123456789", of - kNumberSize + 1) == of;
  return is_shard ? name.substr(0, of - kNumberSize) : "";
}

}  // namespace

void require_one_split(const std::filesystem::path& folder, const std::set<std::string>& files) {
  using Path = std::filesystem::path;
  const auto refuse = [&](const std::string& one, const std::string& other) {
    fail(ErrorKind::usage, in_quotes(folder.string()), " holds two splits, in ", in_quotes(one), " and ",
         in_quotes(other), ". Name the files or the folder of one.");
  };
  const auto require_alike = [&](const std::function<std::string(const Path&)>& split_of) {
    std::map<std::string, std::string> firsts;
    for (const auto& file : files) {
      if (const auto split = split_of(file); !split.empty()) firsts.emplace(split, file);
      if (firsts.size() > 1) refuse(firsts.begin()->second, firsts.rbegin()->second);
    }
  };
  for (const auto& file : files) {
    if (const auto twin = training_twin(file); files.contains(twin)) refuse(twin, file);
  }
  require_alike(split_of_pushed);
  require_alike([](const Path& file) { return splits_named_in(file.filename()); });
  require_alike([](const Path& file) {
    const auto of_folders = splits_named_in(file.parent_path());
    return of_folders.empty() ? splits_named_in(file.filename()) : of_folders;
  });
  // Beside such a file, one that names no split is for training.
  require_alike([](const Path& file) {
    return is_plainly_held_out(file) ? "held out" : splits_named_in(file).empty() ? "rest" : "";
  });
  // `save_to_disk` gives each split of a DatasetDict a folder.
  require_alike([&](const Path& file) {
    std::error_code absent;
    const auto above = folder / file.parent_path().parent_path();
    const bool is_split = file.has_parent_path() && std::filesystem::exists(above / "dataset_dict.json", absent);
    return is_split ? file.parent_path().filename().string() : "";
  });
}

}  // namespace tokengraft
