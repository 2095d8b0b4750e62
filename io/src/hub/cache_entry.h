#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tokengraft {

struct HubName {
  std::string model;  ///< "name" or "owner/name"
  std::string revision = "main";
};

/// One revision of a model in the Hugging Face cache, as it is now. Nothing else knows how that cache is laid out.
class CacheEntry {
 public:
  explicit CacheEntry(const HubName& name);

  [[nodiscard]] std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }
  [[nodiscard]] bool has(const std::string& file) const { return std::filesystem::exists(snapshot() / file); }

  /// Every file of the revision, cached or not. Only recent releases of `hf` leave this list.
  [[nodiscard]] std::optional<std::vector<std::string>> listing() const;

  /// Whether it holds `file`, or a client asked for that file by name and was told that there is none.
  [[nodiscard]] bool is_settled(const std::string& file) const;

  /// Whether some file was asked for in vain, as happens when transformers fetches a file at a time.
  [[nodiscard]] bool was_filled_by_file() const;

 private:
  std::filesystem::path folder_;
  std::string commit_;
};

}  // namespace tokengraft
