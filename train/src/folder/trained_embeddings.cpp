#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/adapter_files.h"

#include "adapters/parts.h"

namespace tokengraft {
namespace {

RowsByTable rows_in_use(const Decoder& model, const AdapterChoice& adapter) {
  const auto hooks = model.pinned({.adapter = adapter, .dropout_seed = 0}).adapter.hooks().value_or(nullptr);
  return hooks ? rows_in(*hooks) : RowsByTable();
}

bool has_head_apart(const Decoder& model, const RowsByTable& rows) {
  const bool shares_rows =
      rows.table && rows.head ? rows.table->values.is_same(rows.head->values) : !rows.table && !rows.head;
  return model.config().has_head && !(model.config().tied_head && shares_rows);
}

at::Tensor wide_copy(const at::Tensor& values) {
  return values.detach().to(at::kCPU, trained_dtype(values.scalar_type()), /*non_blocking=*/false, /*copy=*/true);
}

at::Tensor ids_of(const std::optional<TrainedRows>& rows) {
  return at::tensor(rows ? rows->ids : std::vector<std::int64_t>(), at::kLong);
}

at::Tensor with_trained(const Projection& frozen, const std::optional<TrainedRows>& rows) {
  const auto table = wide_copy(frozen.weight.matrix());
  return rows ? table.index_copy_(0, ids_of(rows), rows->values.detach().to(table.options())) : table;
}

/// Every copy of a Weight shares its tensor, so all see the new values.
void replace_frozen(const at::Tensor& frozen, const at::Tensor& values, at::ScalarType computed) {
  if (values.equal(frozen.to(values.options()))) return;
  frozen.set_data(values.to(frozen.device(), computed));
}

/// The frozen rows under those that train stay, for passes without the adapter.
void take_table(const Decoder& model, const Projection& frozen, const std::optional<TrainedRows>& rows,
                const at::Tensor& values) {
  const auto ids = ids_of(rows);
  const auto& stored = frozen.weight.stored();
  replace_frozen(stored, values.index_copy(0, ids, stored.cpu().index_select(0, ids).to(values.dtype())),
                 model.dtype());
}

void take_trained(const std::optional<TrainedRows>& rows, const at::Tensor& values) {
  if (rows) rows->values.copy_(values.index_select(0, ids_of(rows)));
}

}  // namespace

std::vector<LiveTable> tables_in_use(const Decoder& model, const AdapterChoice& adapter) {
  const auto rows = rows_in_use(model, adapter);
  const auto& head = model.head_table();
  std::vector<LiveTable> tables = {{with_trained(model.input_table().table(), rows.table), TableRole::input}};
  if (has_head_apart(model, rows)) tables.push_back({with_trained(head, rows.head), TableRole::head});
  if (head.bias.defined()) tables.push_back({wide_copy(head.bias), TableRole::bias});
  return tables;
}

void save_embeddings(const Decoder& model, const std::filesystem::path& folder, const SaveEmbeddingsOptions& options,
                     const AdapterChoice& adapter) {
  if (rows_in_use(model, adapter).per_layer) {
    fail(ErrorKind::unsupported, kEmbeddingsFile,
         " has no place for the trained rows of this model's per-layer table. Save the adapter instead.");
  }
  save_embeddings(tables_in_use(model, adapter), folder, options);
}

void save_embeddings(const Adapter& adapter, const std::filesystem::path& folder,
                     const SaveEmbeddingsOptions& options) {
  save_embeddings(*adapter.model(), folder, options, adapter.hooks());
}

bool load_embeddings(Decoder& model, const std::filesystem::path& folder, const AdapterChoice& adapter) {
  const auto stored = StoredEmbeddings::open(folder);
  if (!stored) return false;
  const auto& config = model.config();
  if (stored->input.shape()[0] != config.vocab_size) {
    fail(ErrorKind::mismatch, folder / kEmbeddingsFile, " has ", stored->input.shape()[0], " rows, and this model has ",
         config.vocab_size,
         ". A loaded model keeps its size: load the file before any adapter is attached, or use 'tokengraft embeddings "
         "import'.");
  }
  if (model.input_table().table().weight.is_quantized() || model.head_table().weight.is_quantized()) {
    fail(ErrorKind::unsupported,
         "This model's tables stay in the blocks of its GGUF file, so they cannot take the rows of ",
         folder / kEmbeddingsFile, ". Use 'tokengraft embeddings import'.");
  }
  const auto rows = rows_in_use(model, adapter);
  const auto tables = tables_in_use(model, adapter);
  load_embeddings(tables, folder);
  const auto& table = tables[0].tensor;
  const bool apart = has_head_apart(model, rows);
  if (apart && config.tied_head && stored->head &&
      tables[1]
          .tensor.ne(table)
          .any(1)
          .index_fill_(0, at::cat({ids_of(rows.table), ids_of(rows.head)}), false)
          .any()
          .item<bool>()) {
    fail(ErrorKind::mismatch, "The head in ", folder / kEmbeddingsFile,
         " differs from its table in rows that this model ties. Load it into the untied model.");
  }

  const at::NoGradGuard no_grad;
  const auto& head = model.head_table();
  take_table(model, model.input_table().table(), rows.table, table);
  take_trained(rows.table, table);
  if (apart) take_trained(rows.head, tables[1].tensor);
  if (apart && !config.tied_head) take_table(model, head, rows.head, tables[1].tensor);
  if (head.bias.defined()) replace_frozen(head.bias, tables.back().tensor, model.dtype());
  if (const auto& narrow = model.head().projections().front().weight; narrow.is_quantized()) {
    const Weight fresh(head.weight.matrix(), narrow.quantization());
    narrow.stored().copy_(fresh.stored());
    narrow.scales().copy_(fresh.scales());
  }
  return true;
}

bool load_embeddings(Adapter& adapter, const std::filesystem::path& folder) {
  return load_embeddings(*adapter.model(), folder, adapter.hooks());
}

std::vector<at::Tensor> specials_in_use(const Decoder& model, const AdapterChoice& adapter) {
  const auto llopa = llopa_of(model, {.adapter = adapter});
  return llopa ? llopa->specials() : std::vector<at::Tensor>();
}

}  // namespace tokengraft
