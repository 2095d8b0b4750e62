#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tokengraft {

struct Checkpoint;

inline constexpr const char* kCardFile = "README.md";

/// The short README.md of a result: where the model comes from, under what licence, and what was done to it.
/// Every field but `steps` is a key of the front matter, and is empty where that is absent.
struct ModelCard {
  /// What a result of `source` starts from; nothing if `source` has no card. If `source` is itself a result, this is
  /// its card. Else `source` is the base, and the licence and the task are read from its front matter.
  static std::optional<ModelCard> inherited(const Checkpoint& source);

  std::string base_model;             ///< A Hugging Face name, or a local folder's name without its path.
  std::vector<std::string> licenses;  ///< Such as "apache-2.0", or "other" beside the next two.
  std::string license_name;
  std::string license_link;
  std::string pipeline_tag;
  std::string library_name;
  std::vector<std::string> steps;  ///< Oldest first, each a line of Markdown.

  [[nodiscard]] std::string text() const;

  /// Puts it in `result` in place of any other card, with the licence files of `source`.
  void give_to(Checkpoint& result, const Checkpoint& source) const;
};

/// Gives `result` the card that it inherits from `source`, if any, with one more step.
void record_step(Checkpoint& result, const Checkpoint& source, std::string step);

/// `checkpoint`, with a card of its own if it still has the one that its source was published with.
Checkpoint with_own_card(Checkpoint checkpoint);

/// Whether a file is what `ModelCard::text` gives, with nothing that a person added.
bool is_generated_card(const std::filesystem::path& file);

/// Markdown that shows `text` as it is, whatever it holds.
std::string markdown_code(std::string_view text);

}  // namespace tokengraft
