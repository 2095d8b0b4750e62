#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/compressed_ids.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "edit_config.h"
#include "edit_table.h"

namespace tokengraft {
namespace {

LazyTensor edit_compressed_ids(const VocabEdit& edit, const LazyTensor& old, const Checkpoint& base) {
  std::optional<Tokenizer> before;
  if (const auto spec = load_tokenizer_spec(base)) before.emplace(*spec);
  const auto after = edit.tokenizer ? Tokenizer(edit.tokenizer->spec) : before;
  const auto map = old.to(DType::I64).load();
  const auto ids = extend_compressed_ids({map.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(map.numel())},
                                         edit.kept, before ? &*before : nullptr, after ? &*after : nullptr);
  return LazyTensor(at::tensor(ids)).to(old.dtype());
}

void edit_tensors(const VocabEdit& edit, const Checkpoint& base, Checkpoint& result) {
  const auto tables = find_tables(base, edit.hints);
  if (tables.rows != edit.old_rows) {
    fail(ErrorKind::mismatch, "The edit was planned for ", edit.old_rows, " rows, but ", in_quotes(tables.input().name),
         " has ", tables.rows, ".");
  }
  const auto* head = tables.find(TableRole::head);
  const bool tied = head == nullptr || are_tied(base, *head, tables.input());
  std::vector<Table> distinct;
  for (const auto& table : tables.all) {
    const LazyTensor& old = base.tensor(table.name);
    const auto twin = std::ranges::find_if(distinct, [&](const Table& other) { return are_tied(base, table, other); });
    if (twin != distinct.end()) {
      result.tensors[table.name] = result.tensors.at(twin->name);
      continue;
    }
    result.tensors[table.name] = table.role == TableRole::compressed_ids
                                     ? edit_compressed_ids(edit, old, base)
                                     : edit_table(edit, table, old, distinct.size(), tied && distinct.empty());
    distinct.push_back(table);
  }
}

void edit_records(const VocabEdit& edit, const std::vector<std::int64_t>& old_to_new, Checkpoint& result) {
  auto new_ids = edit.new_ids();
  for (const auto id : recorded_new_ids(result)) {
    if (id < edit.old_rows && old_to_new[id] >= 0) new_ids.push_back(old_to_new[id]);
  }
  record_new_ids(result, new_ids);

  result.files.erase(kIdMapFile);  // It described an earlier edit.
  for (std::int64_t id = 0; id < edit.old_token_rows; ++id) {
    if (old_to_new[id] == id || (old_to_new[id] < 0 && !edit.tokenizer)) continue;
    result.files[kIdMapFile] = Bytes::of_text(dump_json({{"version", 1}, {"old_to_new", old_to_new}}) + '\n');
    break;
  }
  if (result.files.erase(kEmbeddingsFile) != 0) result.other_weights.emplace_back(kEmbeddingsFile);
}

}  // namespace

Checkpoint apply(const VocabEdit& edit, const Checkpoint& base) {
  const auto old_to_new = edit.old_to_new();
  Checkpoint result = base;
  result.other_sources.insert(result.other_sources.end(), edit.sources.begin(), edit.sources.end());
  edit_tensors(edit, base, result);
  edit_configs(edit, result);
  if (edit.swap) {
    std::erase_if(result.files,
                  [](const auto& file) { return is_tokenizer_file(file.first) || file.first == "chat_template.json"; });
    result.files.insert(edit.swap->files.begin(), edit.swap->files.end());
  } else if (edit.tokenizer) {
    store_tokenizer(result, *edit.tokenizer);
  }
  edit_records(edit, old_to_new, result);
  return result;
}

}  // namespace tokengraft
