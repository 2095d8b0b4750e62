#include <algorithm>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/table_reader.h"

#include "data/forms.h"
#include "data/record_file.h"
#include "data/row_splitter.h"

namespace tokengraft {
namespace {

std::optional<TableLayout> find_form_table(TextInput& input, const RecordForms& forms) {
  return find_named_table(input, [&](const Cells& row) {
    if (!forms.names_a_form(row)) return 0;
    const auto known = std::ranges::count_if(row, [&](const auto& name) { return forms.reads(name); });
    const bool is_chosen = std::ranges::any_of(row, [&](const auto& name) { return forms.is_chosen(name); });
    return is_chosen || (known > 1 && known == std::ssize(row) && row[0] != row[1]) ? 2 : 1;
  });
}

/// For a table that names no form. Its sample begins with the row that was probably meant to.
TableLayout below_titles(TextInput& input) {
  auto layout = find_named_table(
      input, [](const Cells& row) { return std::ssize(row) - std::ranges::count_if(row, is_blank_cell) > 1 ? 1 : 0; });
  if (!layout || !layout->has_title || layout->sample.empty() || !layout->is_even()) return unnamed_table(input);
  layout->sample.insert(layout->sample.begin(), layout->names);
  return std::move(*layout);
}

class TableRecords final : public TextRecords {
 public:
  TableRecords(TextInput input, const RecordForms& forms)
      : TextRecords(std::move(input)), keeps_every_row_(forms.are_prompts()) {
    auto layout = find_form_table(input_, forms);
    if (!layout) {
      layout = below_titles(input_);
      if (!layout->sample.empty())
        forms.refuse_unknown(layout->sample.front(), place(layout->first_line) + ", which must name the columns,");
    }
    names_ = layout->names;
    std::set<std::string> seen;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (!forms.reads(names_[i])) continue;
      if (!seen.insert(names_[i]).second)
        fail(ErrorKind::damaged, place(layout->first_line), " has two columns called ", in_quotes(names_[i]), ".");
      read_.push_back(i);
    }
    rows_.emplace(input_, std::move(*layout));
  }

  std::optional<Record> next() override {
    while (auto row = rows_->next()) {
      if (!keeps_every_row_ && (std::ranges::all_of(row->cells, is_blank_cell) || row->cells == names_)) continue;
      Record record{OrderedJson::object(), row->line};
      for (const auto i : read_) record.value[names_[i]] = std::move(row->cells[i]);
      return record;
    }
    return std::nullopt;
  }

 private:
  bool keeps_every_row_;
  Cells names_;
  std::vector<std::size_t> read_;
  std::optional<TableReader> rows_;
};

}  // namespace

bool starts_like_table(TextInput& input, const RecordForms& forms) {
  const auto layout = find_form_table(input, forms);
  if (!layout) return false;
  const auto& names = layout->names;
  if (std::ranges::any_of(names, [&](const auto& name) { return forms.is_chosen(name); }))
    return names.size() > 1 || !layout->has_title;
  // A line of prose has spaces in its cells, and a lone word is a heading.
  const auto is_name = [](const std::string& name) { return name.find(' ') == std::string::npos; };
  const bool is_wide = names.size() - std::ranges::count(names, "") > 1;
  const bool row_follows = layout->sample.empty() || layout->sample.front().size() == names.size();
  return !layout->has_title && is_wide && std::ranges::all_of(names, is_name) &&
         (input.ending() != ".txt" || row_follows || layout->separator == '\t');
}

std::unique_ptr<RecordFile> open_table_records(TextInput input, const RecordForms& forms) {
  return std::make_unique<TableRecords>(std::move(input), forms);
}

}  // namespace tokengraft
