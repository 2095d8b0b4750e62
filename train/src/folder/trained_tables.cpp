#include "folder/trained_tables.h"

#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/pt.h"
#include "tokengraft/io/row_splice.h"
#include "tokengraft/surgery/embeddings_file.h"

namespace tokengraft {
namespace {

constexpr const char* kIdsKey = "trained_ids";

LazyTensor whole_table(const TrainedRows& rows) {
  const LazyTensor values(rows.values.detach());
  return replace_rows(LazyTensor(rows.base.weight).to(values.dtype()), rows.ids, values);
}

LazyTensor matrix_in(const PtValue& value, const std::string& what) {
  const auto& tensor = value.as<LazyTensor>(what);
  if (tensor.shape().size() != 2 || tensor.numel() == 0 || !is_plain_float(tensor.dtype()))
    fail(ErrorKind::damaged, what, " must be a matrix of floating-point numbers.");
  return tensor;
}

std::vector<std::int64_t> ids_in(const PtValue& value, std::int64_t rows, const std::string& what) {
  const auto& stored = value.as<LazyTensor>(what);
  if (stored.dtype() == DType::I64 && stored.numel() > 0 && stored.numel() <= rows) {
    const auto list = stored.load();
    std::vector ids(list.const_data_ptr<std::int64_t>(), list.const_data_ptr<std::int64_t>() + list.numel());
    const std::set distinct(ids.begin(), ids.end());
    if (distinct.size() == ids.size() && *distinct.begin() >= 0 && *distinct.rbegin() < rows) return ids;
  }
  fail(ErrorKind::damaged, what, " must list distinct rows of the table.");
}

}  // namespace

std::optional<TrainedTables> trained_tables_of(const Adapter& adapter) {
  const auto& table = adapter.table_rows();
  const auto& head = adapter.head_rows();
  if (!table && !head) return std::nullopt;
  const bool follows =
      adapter.model()->config().tied_head ? !adapter.options().head_rows : table && (!head || head->ids == table->ids);
  if (!follows)
    fail(ErrorKind::unsupported, "An LLoPA folder cannot give the head rows of its own. Leave head_rows unset.");
  return TrainedTables{whole_table(*table), head ? std::optional(whole_table(*head)) : std::nullopt,
                       table->whole() ? std::nullopt : std::optional(table->ids)};
}

std::optional<TrainedTables> read_trained_tables(const std::filesystem::path& folder) {
  const auto file = folder / kEmbeddingsFile;
  if (!std::filesystem::exists(file)) return std::nullopt;
  const auto content = open_pt(file);
  const auto label = [&](const char* key) { return concat(key, " in ", file); };
  const auto given = [&](const char* key) { return content.find(key) != nullptr && !content.find(key)->is_none(); };
  TrainedTables tables{matrix_in(content.at(kEmbeddingsInputKey, concat(file)), label(kEmbeddingsInputKey))};
  if (given(kEmbeddingsHeadKey)) tables.head = matrix_in(*content.find(kEmbeddingsHeadKey), label(kEmbeddingsHeadKey));
  if (tables.head && tables.head->shape() != tables.input.shape())
    fail(ErrorKind::mismatch, label(kEmbeddingsHeadKey), " has not the shape of the input table.");
  if (given(kEmbeddingsBiasKey))
    fail(ErrorKind::unsupported, label(kEmbeddingsBiasKey),
         " is no part of an adapter. Use 'tokengraft embeddings import'.");
  if (given(kIdsKey)) tables.ids = ids_in(*content.find(kIdsKey), tables.input.shape()[0], label(kIdsKey));
  return tables;
}

Bytes trained_tables_bytes(const TrainedTables& tables) {
  PtValue::Dict content = {{kEmbeddingsInputKey, tables.input}};
  if (tables.head) content.emplace_back(kEmbeddingsHeadKey, *tables.head);
  if (tables.ids) content.emplace_back(kIdsKey, LazyTensor(at::tensor(*tables.ids)));
  return pt_bytes(std::move(content));
}

}  // namespace tokengraft
