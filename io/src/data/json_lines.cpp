#include "tokengraft/io/json_lines.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/documents.h"

namespace tokengraft {
namespace {

template <class Value>
std::vector<Value> read_column(const DataFiles& data, const char* key, DocumentForm form, Value Document::* field) {
  DocumentReader reader(data, key);
  std::vector<Value> values;
  while (auto document = reader.next()) {
    if (document->form != form) fail(ErrorKind::damaged, reader.place(document->line), " has no \"", key, "\".");
    values.push_back(std::move((*document).*field));
  }
  return values;
}

}  // namespace

std::vector<std::string> read_text_lines(const DataFiles& data) {
  return read_column(data, "text", DocumentForm::text, &Document::text);
}

std::vector<std::vector<std::int64_t>> read_id_lines(const DataFiles& data) {
  return read_column(data, "input_ids", DocumentForm::input_ids, &Document::ids);
}

}  // namespace tokengraft
