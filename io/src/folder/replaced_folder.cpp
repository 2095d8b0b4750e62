#include "folder/replaced_folder.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/model_files.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

[[noreturn]] void refuse_to_replace(const fs::path& file) {
  fail(ErrorKind::usage, file, " is no part of a model, and would be replaced. Move it, or choose another output.");
}

struct Carrier {
  const fs::path& target;
  const fs::path& staged;
  const std::set<std::string>& own;
  ModelFiles rule{target};
  bool has_model = rule.holds_model();

  void carry(const fs::path& below) const {
    for (const auto& entry : fs::directory_iterator(target / below)) {
      const std::string name = below / entry.path().filename();
      if (own.contains(name)) continue;
      const bool taken = is_there(staged / name);
      if (!entry.is_symlink() && entry.is_directory()) {
        if (taken && !fs::is_directory(staged / name)) refuse_to_replace(entry.path());
        if (!taken) fs::create_directory(staged / name);
        carry(name);
        if (!taken && fs::is_empty(staged / name) && !fs::is_empty(entry.path())) {
          fs::remove(staged / name);  // It held the old model's files alone.
        } else {
          fs::permissions(staged / name, entry.status().permissions());
        }
        continue;
      }
      const auto role = has_model ? rule.role_of(name) : FileRole::foreign;
      if (role == FileRole::weights || role == FileRole::part) continue;
      if (taken && role == FileRole::foreign) refuse_to_replace(entry.path());
      if (!taken) keep(entry, staged / name);
    }
  }

  static void keep(const fs::directory_entry& entry, const fs::path& place) {
    std::error_code error;
    entry.is_symlink() ? fs::copy_symlink(entry.path(), place, error)
                       : fs::create_hard_link(entry.path(), place, error);
    if (!error) return;
    fail(ErrorKind::io, entry.path(),
         " is no part of a model, and cannot be kept while its folder is replaced: ", error.message(),
         ". Move it, or choose another output.");
  }
};

}  // namespace

void require_room(const fs::path& folder, const std::vector<std::string>& names) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder)) fail(ErrorKind::usage, "The output is a folder, but ", folder, " is a file.");
  if (ModelFiles(folder).holds_model()) return;
  for (const auto& name : names) {
    if (is_there(folder / name)) refuse_to_replace(folder / name);
  }
}

void carry_over(const fs::path& target, const fs::path& staged, const std::set<std::string>& own) {
  require_room(target, {});
  Carrier{target, staged, own}.carry("");
  fs::permissions(staged, fs::status(target).permissions());
}

}  // namespace tokengraft
