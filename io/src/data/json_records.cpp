#include <algorithm>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "data/record_file.h"

namespace tokengraft {
namespace {

constexpr std::string_view kBlanks = " \t\n";
constexpr std::size_t kSniffedBytes = std::size_t{1} << 20;

/// Finds where a JSON object or string ends, in text that may still grow.
struct ObjectScanner {
  std::size_t at = 0;
  std::int64_t depth = 0;
  bool in_string = false;

  bool reaches_end(std::string_view text) {
    for (; at < text.size(); ++at) {
      const char c = text[at];
      if (in_string && c == '\\') ++at;
      if (c == '"') in_string = !in_string;
      if (in_string) continue;
      if (c == '"' && depth == 0) return ++at > 0;
      if (c == '{' || c == '[') ++depth;
      if ((c == '}' || c == ']') && --depth == 0) return ++at > 0;
    }
    return false;
  }
};

std::string_view without_blanks(std::string_view text) {
  return text.substr(std::min(text.size(), text.find_first_not_of(kBlanks)));
}

class JsonRecords final : public TextRecords {
 public:
  explicit JsonRecords(TextInput input) : TextRecords(std::move(input)) {
    const char first = next_character();
    const auto start = input_.peek(kSniffedBytes);
    const auto line_end = start.find('\n');
    in_array_ = first == '[';
    by_line_ =
        !in_array_ && (line_end == std::string_view::npos || ObjectScanner().reaches_end(start.substr(0, line_end)) ||
                       without_blanks(start.substr(line_end)).starts_with("{\""));
    if (in_array_) input_.skip(1);
    of_texts_ = next_character() == '"';
  }

  std::optional<Record> next() override {
    if (in_array_ && !moves_to_item()) return std::nullopt;
    const char first = next_character();
    const auto line = input_.line();
    if (first == '\0' && !in_array_) return std::nullopt;
    if (first != '{' && !(first == '"' && of_texts_)) {
      fail(ErrorKind::damaged, place(line),
           R"( is not a JSON object. A record looks like {"text": ...} or {"messages": [...]}.)");
    }
    const auto text = by_line_ ? *input_.next_line() : next_object();
    const auto what = place(line);
    require_utf8(text, what);
    auto value = parse_record(text, what);
    if (value.is_string()) value = OrderedJson{{"text", std::move(value)}};
    return Record{std::move(value), line};
  }

 private:
  /// Skips blanks, and the marks of joined files. Gives NUL at the end.
  char next_character() {
    for (auto rest = input_.peek(3); !rest.empty(); rest = input_.peek(3)) {
      const auto size = rest.size() - without_blanks(without_bom(rest)).size();
      if (size == 0) return rest.front();
      input_.skip(size);
    }
    return '\0';
  }

  bool moves_to_item() {
    const char next = next_character();
    if (next == ']') {
      input_.skip(1);
      in_array_ = false;
      if (next_character() != '\0')
        fail(ErrorKind::damaged, place(input_.line()), " has text after the end of the JSON array.");
      return false;
    }
    if (next == '\0')
      fail(ErrorKind::damaged, place(input_.line()), ": the file ends before its JSON array does. It is cut short.");
    if (!std::exchange(has_items_, true)) return true;
    if (next != ',')
      fail(ErrorKind::damaged, place(input_.line()), " is not valid JSON: a comma is missing between two records.");
    input_.skip(1);
    return true;
  }

  std::string_view next_object() {
    ObjectScanner scanner;
    auto text = input_.peek(1);
    for (std::size_t searched = 0; searched < text.size() && !scanner.reaches_end(text);
         text = input_.peek(searched + 1)) {
      searched = text.size();
      input_.require_record_size(searched, input_.line());
    }
    text = text.substr(0, scanner.at);  // If it never ends, the parser says so.
    input_.skip(text.size());
    return text;
  }

  bool in_array_ = false;
  bool by_line_ = false;
  bool has_items_ = false;
  bool of_texts_ = false;  ///< It begins with a bare string, which stands for a {"text"}.
};

}  // namespace

bool starts_like_json(TextInput& input) {
  const auto whole = input.peek(kSniffedBytes);
  auto start = without_blanks(whole);
  const bool in_array = start.starts_with('[');
  if (in_array) start = without_blanks(start.substr(1));
  if (!start.starts_with('{') || !without_blanks(start.substr(1)).starts_with('"')) return false;
  ObjectScanner scanner;
  if (!scanner.reaches_end(start)) return true;
  // Prose may open with an object. Records go on with another, or end.
  const auto rest = without_bom(without_blanks(start.substr(scanner.at)));
  return rest.empty() || (in_array ? rest.starts_with(',') || rest.starts_with(']') : rest.starts_with('{'));
}

std::unique_ptr<RecordFile> open_json_records(TextInput input) {
  return std::make_unique<JsonRecords>(std::move(input));
}

}  // namespace tokengraft
