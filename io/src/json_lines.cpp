#include "tokengraft/io/json_lines.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"

#include "split_lines.h"

namespace tokengraft {
namespace {

template <class Value, class Check>
std::vector<Value> read_column(const std::filesystem::path& path, const char* key, const char* kind, Check has_kind) {
  const auto text = read_text(path);
  const auto name = in_quotes(path.string());
  require_utf8(text, name);
  std::vector<Value> values;
  std::size_t number = 0;
  for (auto line : split_lines(text)) {
    line = without_bom(line);
    const auto place = name + " line " + std::to_string(++number);
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    const auto object = parse_json(line, place);
    const auto found = object.find(key);
    if (found == object.end() || !has_kind(*found)) {
      fail(ErrorKind::damaged, place, " must be an object whose \"", key, "\" is ", kind, ".");
    }
    values.push_back(found->template get<Value>());
  }
  return values;
}

}  // namespace

std::vector<std::string> read_text_lines(const std::filesystem::path& path) {
  return read_column<std::string>(path, "text", "a string", [](const Json& value) { return value.is_string(); });
}

std::vector<std::vector<std::int64_t>> read_id_lines(const std::filesystem::path& path) {
  return read_column<std::vector<std::int64_t>>(path, "input_ids", "a list of ids", [](const Json& value) {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), [](const Json& id) { return id.is_number_unsigned(); });
  });
}

}  // namespace tokengraft
