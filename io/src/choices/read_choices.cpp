#include "tokengraft/core/error.h"
#include "tokengraft/io/prompt.h"

#include "data/forms.h"
#include "data/record_file.h"

namespace tokengraft {
namespace {

constexpr const char* kChoiceLayouts =
    R"( Give a .txt file with a choice on each line, a table or records with "text", or a JSON array of strings.)";

bool is_named_as_table(const std::filesystem::path& file) {
  const auto ending = data_ending(file);
  return ending == ".csv" || ending == ".tsv";
}

/// No-break spaces too, which come with text that is copied from a page.
std::string_view without_last_spaces(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\u00A0";
  for (;; text.remove_suffix(kNoBreakSpace.size())) {
    text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
    if (!text.ends_with(kNoBreakSpace)) return text;
  }
}

std::vector<std::string> choices_in(const DataFiles& files) {
  LineReader reader(files, "text");
  std::vector<std::string> texts;
  while (auto document = reader.next()) {
    if (document->form != DocumentForm::text)
      fail(ErrorKind::usage, reader.place(document->line), R"( has no "text", so it is no choice.)", kChoiceLayouts);
    auto& text = document->text;
    // Nobody sees the spaces at the end of a line or a cell, and they would change its tokens.
    if (document->is_line ||
        (reader.source() < files.paths.size() && is_named_as_table(files.paths[reader.source()]))) {
      text.resize(without_last_spaces(text).size());
      if (text.empty()) continue;
    }
    texts.push_back(std::move(text));
  }
  return texts;
}

}  // namespace

std::vector<std::string> read_choices(DataFiles files) {
  files.are_prompts = true;
  try {
    auto texts = choices_in(files);
    if (texts.empty()) fail(ErrorKind::usage, files.source_name(0), " holds no choices.");
    return texts;
  } catch (const UnknownForm& unknown) {
    // Its own advice is `columns`, which names the keys of the prompts, and not those of the choices.
    fail(unknown.kind(), unknown.place, R"( has no "text". It has )", unknown.keys, ".", kChoiceLayouts);
  }
}

}  // namespace tokengraft
