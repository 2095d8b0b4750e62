#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace tokengraft {

// What a model folder holds. Fetching, copying and --force all follow this one rule, which lists what belongs: a file
// that it does not know is the user's.

enum class FileRole : std::uint8_t {
  foreign,       ///< No part of the model: data, secrets, logs, a trainer's state.
  weights,       ///< The files that `save` writes in its own way.
  weights_copy,  ///< The same weights for another program, which an edit would leave stale.
  part,          ///< Decides what the model computes: configs, the tokenizer, pipeline stages.
  code,          ///< Python that a config names, and what that reads.
  card,          ///< The card with its pictures, and the licence.
};

/// Where `merge` leaves what has no place in the weights, and what it was told to leave out of them.
inline constexpr const char* kOwnAdapterFolder = "adapter";
inline constexpr const char* kLeftLoraFolder = "lora";

/// Tells the files of one folder apart.
class ModelFiles {
 public:
  explicit ModelFiles(const std::filesystem::path& folder);

  /// Of a file, by its path within the folder.
  [[nodiscard]] FileRole role_of(const std::string& file) const;

  /// Whether a subfolder may hold any file of the model. No other need be listed.
  [[nodiscard]] bool reaches_into(const std::string& subfolder) const;

  /// Whether the folder is a model's or an adapter's, and not just one with a file called config.json.
  [[nodiscard]] bool holds_model() const;

  /// The subfolders that modules.json names.
  [[nodiscard]] const std::set<std::string>& stages() const { return stages_; }

  /// Globs that match every part and card, and all that may be code: at the top level, and in subfolders.
  static std::vector<std::string> top_patterns();
  [[nodiscard]] std::vector<std::string> subfolder_patterns() const;

 private:
  [[nodiscard]] std::string text(const std::string& file) const;
  [[nodiscard]] bool is_merged_adapter(const std::string& subfolder) const;
  void find_code();

  std::filesystem::path folder_;
  std::set<std::string> stages_;
  std::set<std::string> shards_;
  std::set<std::string> code_;
  std::string code_text_;
  std::string card_text_;
};

}  // namespace tokengraft
