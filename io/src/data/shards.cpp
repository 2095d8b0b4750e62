#include "data/shards.h"

#include <algorithm>
#include <optional>
#include <set>

#include "tokengraft/core/json.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"

#include "bytes/system_error.h"
#include "data/splits.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

bool is_among(std::string_view text, std::initializer_list<std::string_view> list) {
  return std::ranges::count(list, text) > 0;
}

/// A file's name in lower case, and its two parts.
struct FileName {
  explicit FileName(const fs::path& path)
      : given(path.filename()), whole(lower_case(given)), stem(fs::path(whole).stem()), ending(whole, stem.size()) {}

  std::string given;
  std::string whole;
  std::string stem;
  std::string ending;
};

bool is_hidden(const FileName& name) {
  return name.whole.starts_with('.') || name.whole.starts_with("~$") ||
         is_among(name.whole, {"__pycache__", "__macosx", "thumbs.db", "desktop.ini"});
}

/// What an editor keeps of an older version, and a download that has not ended.
bool is_leftover(const FileName& name) {
  return name.whole.ends_with('~') ||
         is_among(name.ending, {".bak", ".orig", ".swp", ".tmp", ".crdownload", ".incomplete"});
}

/// README.md and LICENSE-MIT are, but readme_corpus.txt and licensed_books.txt are not.
bool is_card_or_licence(const FileName& name) {
  const auto word = name.whole.substr(0, name.whole.find_first_of("-_. "));
  if (!is_among(word, {"readme", "license", "licence", "copying", "notice", "citation", "changelog"})) return false;
  const bool in_capitals = name.given.find_first_of("abcdefghijklmnopqrstuvwxyz") >= name.stem.size();
  const bool is_translation = name.stem.size() <= word.size() + 3 || name.stem.find_first_of("-_", word.size() + 3) ==
                                                                         word.size() + 3;  // README.zh, README_zh-CN
  if (is_among(name.ending, {"", ".txt", ".md", ".rst", ".html", ".pdf", ".cff", ".bib"}))
    return name.stem == word || in_capitals || (word == "readme" && name.ending == ".md" && is_translation);
  return name.whole.starts_with("licen") && in_capitals &&
         name.ending.find_first_not_of(".0123456789") == name.ending.npos;
}

bool is_checksum(const FileName& name) {
  const auto sum = std::min(name.stem.find("sum"), name.stem.size());
  return is_among(name.ending, {".md5", ".sha1", ".sha256", ".sha512", ".md5sum", ".sha256sum", ".crc", ".sig"}) ||
         (is_among(name.ending, {"", ".txt", ".asc", ".gpg"}) && is_among(name.stem.substr(sum), {"sum", "sums"}) &&
          is_among(name.stem.substr(0, sum), {"md5", "sha", "sha1", "sha256", "sha512", "b2"})) ||
         (is_among(name.stem, {"checksum", "checksums"}) && is_among(name.ending, {"", ".txt", ".json"}));
}

/// What `datasets` and Spark write beside their shards, and the pictures of a card.
bool is_bookkeeping(const FileName& name) {
  return is_among(name.whole,
                  {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json",
                   "dataset-metadata.json", "dummy_data.zip", "_success", "_metadata", "_common_metadata"}) ||
         (name.whole.starts_with("cache-") && name.ending == ".arrow") ||
         (name.ending.empty() && (name.whole.starts_with("_committed_") || name.whole.starts_with("_started_"))) ||
         is_among(name.ending, {".lock", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp"});
}

/// Or what a script needs to run.
bool is_script(const std::string& path) {
  const FileName name(path);
  return is_among(name.ending, {".sh", ".bash", ".zsh", ".bat", ".cmd", ".ps1", ".py", ".ipynb", ".r"}) ||
         is_among(name.whole, {"makefile", "dockerfile", "requirements.txt", "requirements-dev.txt", "pyproject.toml",
                               "setup.cfg", "environment.yml", "environment.yaml"});
}

/// The shards that `save_to_disk` last wrote in the folder. It leaves those of an earlier save where they are.
std::optional<std::set<std::string>> listed_shards(const fs::path& folder) {
  const auto path = folder / "state.json";
  if (!fs::is_regular_file(path)) return std::nullopt;
  const auto state = parse_json(without_bom(read_text(path)), in_quotes(path.string()));
  if (!state.contains("_data_files")) return std::nullopt;
  std::set<std::string> names;
  for (const auto& item : state["_data_files"]) {
    if (!item.contains("filename") || !item["filename"].is_string())
      fail(ErrorKind::damaged, in_quotes(path.string()), " lists a shard with no \"filename\".");
    const auto name = item["filename"].get<std::string>();
    if (!fs::exists(folder / name))
      fail(ErrorKind::not_found, in_quotes(path.string()), " lists the shard ", in_quotes(name), ", which is missing.");
    names.insert(name);
  }
  return names;
}

struct FolderWalk {
  fs::path top;
  std::set<std::string> files;
  std::set<std::string> left_out;
  std::set<fs::path> seen;  ///< Links may lead to a folder twice.

  void enter(const fs::path& within) {
    if (!seen.insert(fs::canonical(top / within)).second) return;
    const auto listed = listed_shards(top / within);
    const std::set<fs::directory_entry> entries(fs::directory_iterator(top / within), fs::directory_iterator{});
    for (const auto& entry : entries) {
      const FileName name(entry.path());
      const auto path = within / name.given;
      if (entry.is_directory() && !is_hidden(name)) {
        enter(path);
        continue;
      }
      const bool is_stale = listed && name.ending == ".arrow" && !listed->contains(name.given);
      const bool is_other =
          is_hidden(name) || is_leftover(name) || is_card_or_licence(name) || is_checksum(name) || is_bookkeeping(name);
      (is_stale || is_other ? left_out : files).insert(path.string());
    }
  }
};

}  // namespace

Shards shards_of(const fs::path& path) {
  if (std::error_code reported_on_opening; !fs::is_directory(path, reported_on_opening)) return {{path}};
  FolderWalk walk{path};
  with_system_errors("read", [&] { walk.enter(""); });
  // A folder of nothing but scripts is a corpus of code.
  if (!std::ranges::all_of(walk.files, is_script)) {
    std::ranges::copy_if(walk.files, std::inserter(walk.left_out, walk.left_out.end()), is_script);
    std::erase_if(walk.files, is_script);
  }
  if (walk.files.empty()) {
    fail(ErrorKind::not_found, in_quotes(path.string()), " holds no data files",
         walk.left_out.empty() ? "" : ", only " + some_of(walk.left_out), ".");
  }
  require_one_split(path, walk.files);
  Shards shards{.left_out = {walk.left_out.begin(), walk.left_out.end()}};
  for (const auto& file : walk.files) shards.files.push_back(path / file);
  return shards;
}

}  // namespace tokengraft
