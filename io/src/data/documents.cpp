#include "tokengraft/io/documents.h"

#include <deque>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"

#include "data/forms.h"
#include "data/record_file.h"
#include "data/shards.h"

namespace tokengraft {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{64} << 10;

/// A file that is one document.
class PlainText {
 public:
  explicit PlainText(TextInput text) : input(std::move(text)) {}

  std::optional<Document> next() {
    constexpr std::size_t kLongestCharacter = 4;
    const auto text = input.peek(kPieceBytes + kLongestCharacter);
    if (text.empty()) return std::nullopt;
    Document piece{.line = input.line()};
    std::size_t size = 0;
    for (auto line = piece.line; size < std::min(text.size(), kPieceBytes);) {
      const auto character = first_character(text.substr(size));
      if (character.code < 0) {
        fail(ErrorKind::damaged, input.place(line), " is not valid UTF-8, at offset ", column_,
             " of the line. Save the file as UTF-8.");
      }
      line += character.code == '\n' ? 1 : 0;
      column_ = character.code == '\n' ? 0 : column_ + character.size;
      size += character.size;
    }
    piece.text = text.substr(0, size);
    input.skip(size);
    piece.last = input.peek(1).empty();
    return piece;
  }

  TextInput input;

 private:
  std::size_t column_ = 0;
};

class ListedRecords final : public RecordFile {
 public:
  explicit ListedRecords(std::shared_ptr<const std::vector<OrderedJson>> list) : list_(std::move(list)) {}

  std::optional<Record> next() override {
    if (given_ == std::ssize(*list_)) return std::nullopt;
    ++given_;
    return Record{(*list_)[given_ - 1], given_};
  }
  [[nodiscard]] std::string place(std::int64_t line) const override { return concat("Example ", line); }
  [[nodiscard]] double progress() const override {
    return static_cast<double>(given_) / static_cast<double>(std::max<std::size_t>(list_->size(), 1));
  }

 private:
  std::shared_ptr<const std::vector<OrderedJson>> list_;
  std::int64_t given_ = 0;
};

struct Shard {
  std::filesystem::path path;
  std::size_t source = 0;
  std::shared_ptr<const std::vector<OrderedJson>> records;  ///< In place of a file.
};

}  // namespace

DataFiles DataFiles::of_records(std::vector<OrderedJson> list, Columns names) {
  DataFiles data(std::vector<std::filesystem::path>(), std::move(names));
  data.records = std::make_shared<const std::vector<OrderedJson>>(std::move(list));
  return data;
}

DataFiles DataFiles::beside(std::vector<std::filesystem::path> files) const {
  DataFiles data(std::move(files), columns);
  data.must_have_columns = false;
  data.notes = notes;
  return data;
}

std::string DataFiles::source_name(std::size_t source) const {
  return source < paths.size() ? in_quotes(paths[source].string()) : "The list of examples";
}

struct DocumentReader::State {
  RecordForms forms;
  bool must_have_columns = true;
  bool may_hold_preferences = false;
  GivenNotes notes;
  std::vector<Shard> shards;
  std::size_t opened = 0;
  std::unique_ptr<RecordFile> records;
  std::optional<PlainText> plain;
  std::deque<Document> waiting;

  void note(const std::string& text) const {
    if (notes->insert(text).second) notify(text);
  }

  void open_next() {
    const auto& [path, source, listed] = shards[opened++];
    plain.reset();
    records = listed ? std::make_unique<ListedRecords>(listed) : open_arrow_records(path, forms);
    if (records) return;
    TextInput input(path);
    const auto ending = input.ending();
    const bool named_json = ending == ".jsonl" || ending == ".ndjson" || ending == ".json";
    const bool named_table = ending == ".csv" || ending == ".tsv";
    if (named_json || (!named_table && starts_like_json(input))) {
      records = open_json_records(std::move(input));
    } else if (named_table || starts_like_table(input, forms)) {
      records = open_table_records(std::move(input), forms);
    } else {
      plain.emplace(std::move(input));
    }
  }

  std::optional<Document> next_in_shard() {
    if (plain) return plain->next();
    while (waiting.empty()) {
      auto record = records->next();
      if (!record) return std::nullopt;
      for (auto& document : forms.documents_of(std::move(record->value), records->place(record->line))) {
        if (document.is_preference && !may_hold_preferences) {
          fail(ErrorKind::usage, records->place(record->line),
               R"( has a "chosen" and a "rejected" answer. Only 'train' )",
               "and 'eval' take those, from a file that holds nothing else. `columns` completion=chosen reads one "
               "side.");
        }
        document.line = record->line;
        waiting.push_back(std::move(document));
      }
    }
    auto document = std::move(waiting.front());
    waiting.pop_front();
    return document;
  }

  void finish() const {
    if (must_have_columns) forms.require_columns_found();
    if (forms.rejected() > 0)
      note(concat("Records whose label is false or 0 are left out, as bad answers (", forms.rejected(),
                  "). To learn them too, leave the key unread with `columns` 'label='."));
  }
};

DocumentReader::DocumentReader(DataFiles data, std::optional<std::string> key)
    : state_(std::make_unique<State>(State{{std::move(data.columns), data.are_prompts, std::move(key)},
                                           data.must_have_columns,
                                           data.may_hold_preferences,
                                           data.notes})) {
  if (data.source_count() == 0) fail(ErrorKind::usage, "No data file was given.");
  for (std::size_t source = 0; source < data.paths.size(); ++source) {
    if (std::error_code error; !std::filesystem::exists(data.paths[source], error))
      fail(ErrorKind::not_found, "Cannot open ", in_quotes(data.paths[source].string()), ": ",
           error ? error.message() : "No such file or directory", ".");
    const auto [files, left_out] = shards_of(data.paths[source]);
    for (const auto& path : files) state_->shards.push_back({path, source});
    constexpr std::size_t kShown = 20;
    if (!left_out.empty())
      state_->note(concat("Left out of ", data.source_name(source), ", as no data: ", some_of(left_out, kShown),
                          ". Name a file to have it read."));
  }
  if (data.records) state_->shards.push_back({{}, data.paths.size(), data.records});
  state_->open_next();
}

DocumentReader::DocumentReader(DocumentReader&&) noexcept = default;
DocumentReader& DocumentReader::operator=(DocumentReader&&) noexcept = default;
DocumentReader::~DocumentReader() = default;

std::optional<Document> DocumentReader::next() {
  for (auto& state = *state_;; state.open_next()) {
    if (auto document = state.next_in_shard()) return document;
    if (state.opened < state.shards.size()) continue;
    state.finish();
    return std::nullopt;
  }
}

std::size_t DocumentReader::source() const { return state_->shards[state_->opened - 1].source; }

double DocumentReader::progress(std::size_t unused_bytes) const {
  const double within = state_->plain ? state_->plain->input.progress(unused_bytes) : state_->records->progress();
  return (static_cast<double>(state_->opened - 1) + within) / static_cast<double>(state_->shards.size());
}

std::string DocumentReader::place(std::int64_t line) const {
  return state_->plain ? state_->plain->input.place(line) : state_->records->place(line);
}

}  // namespace tokengraft
