#include "folder/trained_tables.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/row_splice.h"
#include "tokengraft/surgery/embeddings_file.h"

namespace tokengraft {
namespace {

LazyTensor whole_table(const TrainedRows& rows) {
  const LazyTensor values(rows.values.detach());
  return replace_rows(LazyTensor(rows.base.weight.matrix()).to(values.dtype()), rows.ids, values);
}

}  // namespace

std::optional<StoredEmbeddings> trained_tables_of(const Adapter& adapter) {
  const auto& table = adapter.table_rows();
  const auto& head = adapter.head_rows();
  if (!table && !head) return std::nullopt;
  if (adapter.per_layer_rows()) {
    fail(ErrorKind::unsupported,
         "An LLoPA folder has no place for the rows of this model's per-layer table. Train the rows without LLoPA, and "
         "merge them first.");
  }
  const bool follows =
      adapter.model()->config().tied_head ? !adapter.options().head_rows : table && (!head || head->ids == table->ids);
  if (!follows)
    fail(ErrorKind::unsupported, "An LLoPA folder cannot give the head rows of its own. Leave head_rows unset.");
  return StoredEmbeddings{whole_table(*table), head ? std::optional(whole_table(*head)) : std::nullopt, std::nullopt,
                          table->whole() ? std::nullopt : std::optional(table->ids)};
}

std::optional<StoredEmbeddings> read_trained_tables(const std::filesystem::path& folder) {
  auto tables = StoredEmbeddings::open(folder);
  if (tables && tables->bias) {
    fail(ErrorKind::unsupported, "The head's bias in ", folder / kEmbeddingsFile,
         " is no part of an adapter. Use 'tokengraft embeddings import'.");
  }
  return tables;
}

}  // namespace tokengraft
