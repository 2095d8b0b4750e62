#include "merge/table_lora.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/row_splice.h"
#include "tokengraft/io/tokenizer_files.h"

#include "merge/merger.h"
#include "merge/placed_copies.h"

namespace tokengraft {
namespace {

std::optional<MatrixLora> change_by_rows(const LazyTensor& table, const StoredRows& rows) {
  if (rows.ids.empty() || rows.frozen) return std::nullopt;
  const auto all = rows.values.to(DType::F32).load() - take_rows(table, rows.ids).to(DType::F32).load();
  const auto moved = all.ne(0).any(1);
  const auto ids = at::tensor(rows.ids).masked_select(moved);
  const auto changes = all.index({moved});
  const auto count = changes.size(0);
  const auto width = changes.size(1);
  if (count == 0) return std::nullopt;
  const auto spread = [&](const at::Tensor& values) {
    return at::zeros({table.shape()[0], values.size(1)}).index_copy_(0, ids, values);
  };
  // No change has a higher rank than the table's width.
  return count <= width ? MatrixLora{changes, spread(at::eye(count))} : MatrixLora{at::eye(width), spread(changes)};
}

std::vector<std::string> tokens_in(const Checkpoint& model) {
  const auto spec = load_tokenizer_spec(model);
  return spec ? spec->tokens_by_id() : std::vector<std::string>();
}

}  // namespace

std::optional<MatrixLora> table_change(const LazyTensor& table, const StoredRows& rows, const StoredFactors* factors) {
  auto change = change_by_rows(table, rows);
  if (factors == nullptr) return change;
  const auto a = factors->a.to(DType::F32).load();
  const auto b = factors->b.to(DType::F32).load();
  const auto own = factors->on_table ? MatrixLora{b.t() * factors->scale, a.t()} : MatrixLora{a * factors->scale, b};
  return change ? MatrixLora{at::cat({own.a, change->a}), at::cat({own.b, change->b}, 1)} : own;
}

void require_lora_and_rows(const Checkpoint& base, const AdapterFiles& adapter, const BaseTables& names,
                           const StoredWeights& stored, const char* reader) {
  const auto refuse = [&](const std::string& what) {
    fail(ErrorKind::unsupported, reader, " has no place for ", what,
         ". Use 'tokengraft merge' to write the whole model.");
  };
  if (adapter.engram || adapter.llopa || has_own_adapter(base))
    fail(ErrorKind::unsupported, reader, " has no place for an Engram or LLoPA part. Only tokengraft runs those.");
  if (stored.lora.dora) refuse("DoRA's magnitudes (use_dora)");
  if (stored.lora.bias) refuse("lora_bias");
  if (!stored.sides.empty()) refuse("the adapter's copy of " + in_quotes(stored.sides.begin()->first));
  // PEFT also saves what did not train, such as the bias of a head with LoRA.
  for (const auto& [name, values] : placed_copies(base, names, stored)) {
    if (!same_bytes(values.to(DType::F32).bytes(), base.tensor(name).to(DType::F32).bytes()))
      refuse("the adapter's own " + in_quotes(name));
  }
  Merger{base, names, stored, base}.merge_lora();  // For its refusals. No weight is read.
}

bool gained_tokens(const Checkpoint& base, const Checkpoint& fitted) {
  return BaseTables::of(base).rows != BaseTables::of(fitted).rows || tokens_in(base) != tokens_in(fitted);
}

}  // namespace tokengraft
