#include "tokengraft/io/json_lines.h"

#include "tokengraft/io/documents.h"

namespace tokengraft {
namespace {

template <class Value>
std::vector<Value> read_column(const std::filesystem::path& path, const char* key, Value Document::* field) {
  DocumentReader reader(path, key);
  std::vector<Value> values;
  while (auto document = reader.next()) values.push_back(std::move((*document).*field));
  return values;
}

}  // namespace

std::vector<std::string> read_text_lines(const std::filesystem::path& path) {
  return read_column(path, "text", &Document::text);
}

std::vector<std::vector<std::int64_t>> read_id_lines(const std::filesystem::path& path) {
  return read_column(path, "input_ids", &Document::ids);
}

}  // namespace tokengraft
