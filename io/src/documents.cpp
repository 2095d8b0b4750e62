#include "tokengraft/io/documents.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{64} << 10;
constexpr auto kForms = R"({"text"}, {"prompt", "completion"}, {"messages"} or {"input_ids"})";

bool is_json_lines(const std::filesystem::path& path) {
  const auto extension = lower_case(path.extension().string());
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

Document parse_line(std::string_view line, const std::string& place, const std::optional<std::string>& only_key) {
  require_utf8(line, place);
  if (const auto first = line.find_first_not_of(" \t"); first == std::string_view::npos || line[first] != '{') {
    fail(ErrorKind::damaged, place,
         " is not a JSON object. JSON Lines has one object on each line, and no list around them.");
  }
  auto object = parse_config(line, place);
  if (only_key) {
    if (object[*only_key].is_null()) fail(ErrorKind::damaged, place, " has no \"", *only_key, "\".");
    object = {{*only_key, std::move(object[*only_key])}};
  }
  // Tables exported with mixed rows fill the other forms' columns with null.
  const auto has = [&](const char* key) { return object.contains(key) && !object[key].is_null(); };
  const auto text = [&](const char* key) {
    if (!has(key) || !object[key].is_string()) fail(ErrorKind::damaged, place, ": \"", key, "\" must be a string.");
    return std::move(object[key].get_ref<std::string&>());
  };
  const int forms = int{has("text")} + int{has("completion")} + int{has("messages")} + int{has("input_ids")};
  if (forms != 1) {
    fail(ErrorKind::damaged, place, forms == 0 ? " has none" : " has more than one", " of the forms ", kForms, ".");
  }
  if (has("text")) return {.form = DocumentForm::text, .text = text("text")};
  if (has("completion"))
    return {.form = DocumentForm::completion, .prompt = text("prompt"), .text = text("completion")};
  if (has("messages")) {
    if (!object["messages"].is_array()) fail(ErrorKind::damaged, place, ": \"messages\" must be a list.");
    return {
        .form = DocumentForm::messages, .messages = std::move(object["messages"]), .tools = std::move(object["tools"])};
  }
  const auto& ids = object["input_ids"];
  if (!ids.is_array() || !std::all_of(ids.begin(), ids.end(), [](const auto& id) { return id.is_number_unsigned(); })) {
    fail(ErrorKind::damaged, place, ": \"input_ids\" must be a list of whole numbers, 0 or more.");
  }
  return {.form = DocumentForm::input_ids, .ids = ids.get<std::vector<std::int64_t>>()};
}

}  // namespace

DocumentReader::DocumentReader(const std::filesystem::path& path, std::optional<std::string> key)
    : path_(path), file_(path, std::ios::binary), key_(std::move(key)), json_lines_(key_ || is_json_lines(path)) {
  if (!file_) fail(ErrorKind::not_found, "Cannot open ", in_quotes(path.string()), ": ", std::strerror(errno), ".");
  if (std::filesystem::is_regular_file(path)) size_ = std::filesystem::file_size(path);
  read_block();
  start_ = buffer_.size() - without_bom(buffer_).size();
  if (!json_lines_ && std::string_view(buffer_).substr(start_).starts_with("{\"")) {
    warn(concat(in_quotes(path.string()), " is read as plain text. If it is JSON Lines, end its name in .jsonl."));
  }
}

std::string DocumentReader::place(std::int64_t line) const { return concat(in_quotes(path_.string()), " line ", line); }

double DocumentReader::progress(std::size_t unused_bytes) const {
  const auto used = bytes_read_ - (buffer_.size() - start_) - unused_bytes;
  return size_ == 0 ? 0 : static_cast<double>(used) / static_cast<double>(size_);
}

bool DocumentReader::read_block() {
  check_interrupt();
  std::string block(kBlockBytes, '\0');
  file_.read(block.data(), std::ssize(block));
  if (file_.bad()) fail(ErrorKind::io, "Cannot read ", in_quotes(path_.string()), ": ", std::strerror(errno), ".");
  block.resize(file_.gcount());
  bytes_read_ += block.size();
  buffer_.erase(0, std::exchange(start_, 0));
  for (const char byte : block) {
    if (byte != '\n' || !after_cr_) buffer_.push_back(byte == '\r' ? '\n' : byte);
    after_cr_ = byte == '\r';
  }
  return !block.empty();
}

std::optional<Document> DocumentReader::next() { return json_lines_ ? next_line() : next_piece(); }

std::optional<Document> DocumentReader::next_piece() {
  constexpr std::size_t kLongestCharacter = 4;
  bool more = true;
  while (more && buffer_.size() - start_ < kBlockBytes) more = read_block();
  Document piece{.line = line_};
  auto rest = std::string_view(buffer_).substr(start_);
  std::size_t size = 0;
  while (rest.size() > (more ? kLongestCharacter : 0)) {
    const auto character = first_character(rest);
    if (character.code < 0) {
      fail(ErrorKind::damaged, place(line_), " is not valid UTF-8, at offset ", column_,
           " of the line. Save the file as UTF-8.");
    }
    line_ += character.code == '\n' ? 1 : 0;
    column_ = character.code == '\n' ? 0 : column_ + character.size;
    size += character.size;
    rest.remove_prefix(character.size);
  }
  if (size == 0) return std::nullopt;
  piece.text = buffer_.substr(start_, size);
  start_ += size;
  return piece;
}

std::optional<Document> DocumentReader::next_line() {
  while (true) {
    auto end = buffer_.find('\n', start_);
    while (end == std::string::npos) {
      const auto searched = buffer_.size() - start_;
      if (searched > kMaxLineBytes) {
        fail(ErrorKind::limit, place(line_), " is longer than ", kMaxLineBytes >> 20,
             " MiB. Split it, or use plain text.");
      }
      if (!read_block()) break;
      end = buffer_.find('\n', searched);
    }
    if (start_ == buffer_.size()) return std::nullopt;
    const auto line = std::string_view(buffer_).substr(start_, end - start_);
    start_ = std::min(start_ + line.size() + 1, buffer_.size());
    const auto number = line_++;
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    auto document = parse_line(without_bom(line), place(number), key_);  // Joined files have a mark each.
    document.line = number;
    return document;
  }
}

}  // namespace tokengraft
