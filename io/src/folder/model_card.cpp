#include "tokengraft/io/model_card.h"

#include <algorithm>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/checkpoint.h"

#include "bytes/split_lines.h"
#include "folder/card_files.h"
#include "folder/front_matter.h"

namespace tokengraft {
namespace {

constexpr std::string_view kStepsHeading = "## What tokengraft did";

auto find_card(const Checkpoint& checkpoint) {
  return std::ranges::find_if(checkpoint.files, [](const auto& file) { return lower_case(file.first) == "readme.md"; });
}

/// `base_model` and `steps` are filled only from a card of ours. Any other's `base_model` is not the model itself.
ModelCard parse_card(std::string_view text) {
  auto matter = read_front_matter(text);
  const auto first = [&](const char* key) { return matter[key].empty() ? "" : matter[key].front(); };
  ModelCard card{.licenses = matter["license"],
                 .license_name = first("license_name"),
                 .license_link = first("license_link"),
                 .pipeline_tag = first("pipeline_tag"),
                 .library_name = first("library_name")};
  const auto lines = split_lines(text);
  auto line = std::ranges::find(lines, kStepsHeading);
  if (line == lines.end()) return card;
  card.base_model = first("base_model");
  while (++line != lines.end() && !line->starts_with('#')) {
    const auto dot = line->find_first_not_of("0123456789");
    if (dot > 0 && dot < line->size() && line->substr(dot).starts_with(". "))
      card.steps.emplace_back(line->substr(dot + 2));
  }
  return card;
}

/// The Hugging Face cache keeps owner/name in models--owner--name/snapshots/COMMIT.
std::string public_name(const std::filesystem::path& folder) {
  constexpr std::string_view kPrefix = "models--";
  auto name = folder.parent_path().parent_path().filename().string();
  if (folder.parent_path().filename() != "snapshots" || !name.starts_with(kPrefix)) return folder.filename();
  name.erase(0, kPrefix.size());
  if (const auto dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
  return name;
}

}  // namespace

std::optional<ModelCard> ModelCard::inherited(const Checkpoint& source) {
  const auto stored = find_card(source);
  if (stored == source.files.end()) return std::nullopt;
  auto card = parse_card(stored->second.text());
  if (card.base_model.empty()) card.base_model = printable(public_name(source.path));
  return card;
}

std::string ModelCard::text() const {
  auto text = concat(
      "---\n", front_matter_line("base_model", {base_model}), front_matter_line("license", licenses),
      front_matter_line("license_name", {license_name}), front_matter_line("license_link", {license_link}),
      front_matter_line("pipeline_tag", {pipeline_tag}), front_matter_line("library_name", {library_name}),
      "tags: [tokengraft]\n---\n\n# Derived from ", base_model.empty() ? "another model" : markdown_code(base_model),
      "\n\nThat model's licence and terms of use apply. Its card tells how it was trained; the scores "
      "there were not measured on this one.\n\n",
      kStepsHeading, "\n\n");
  for (std::size_t i = 0; i < steps.size(); ++i) text += concat(i + 1, ". ", steps[i], '\n');
  return steps.empty() ? text + "It wrote the files anew.\n" : text;
}

void ModelCard::give_to(Checkpoint& result, const Checkpoint& source) const {
  for (const auto& file : source.files) {
    if (is_licence_file(file.first)) result.files.insert(file);
  }
  std::erase_if(result.files, [](const auto& file) { return describes_model(file.first); });
  result.files[kCardFile] = Bytes::of_text(text());
}

void record_step(Checkpoint& result, const Checkpoint& source, std::string step) {
  auto card = ModelCard::inherited(source);
  if (!card) return;
  card->steps.push_back(std::move(step));
  card->give_to(result, source);
}

Checkpoint with_own_card(Checkpoint checkpoint) {
  const auto stored = find_card(checkpoint);
  if (stored == checkpoint.files.end() || !parse_card(stored->second.text()).base_model.empty()) return checkpoint;
  // A card that the caller put there stays.
  const auto original = checkpoint.path / stored->first;
  const bool is_published =
      std::filesystem::is_regular_file(original) && same_bytes(Bytes::of_file(original), stored->second);
  if (is_published) ModelCard::inherited(checkpoint)->give_to(checkpoint, checkpoint);
  return checkpoint;
}

bool is_generated_card(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) return false;
  const auto text = Bytes::of_file(file).text();
  return parse_card(text).text() == text;
}

std::string markdown_code(std::string_view text) {
  const auto shown = printable(text);
  std::string fence = "`";
  while (shown.find(fence) != std::string::npos) fence += '`';
  // Markdown drops one space from each end, which keeps a backtick there apart from the fence.
  const bool padded = fence.size() > 1 || (shown.starts_with(' ') && shown.ends_with(' '));
  const char* space = padded && shown.find_first_not_of(' ') != std::string::npos ? " " : "";
  return concat(fence, space, shown, space, fence);
}

}  // namespace tokengraft
