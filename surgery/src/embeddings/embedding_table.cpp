#include "tokengraft/surgery/embedding_table.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/surgery/statistics.h"

namespace tokengraft {
namespace {

/// `measure` turns a block of F64 rows into one value a row.
at::Tensor measure_rows(const RowSource& table, const std::function<at::Tensor(const at::Tensor&)>& measure) {
  auto values = at::empty({table.rows}, at::kDouble);
  for_each_row_block(table, at::kDouble, [&](std::int64_t begin, const at::Tensor& rows) {
    values.narrow(0, begin, rows.size(0)).copy_(measure(rows));
  });
  const auto bad = values.isfinite().logical_not().nonzero();
  if (bad.numel() > 0) fail(ErrorKind::damaged, "Row ", bad[0].item<std::int64_t>(), " holds NaN or infinity.");
  return values;
}

}  // namespace

EmbeddingTable EmbeddingTable::of(const Checkpoint& model, const TableHints& hints) {
  const auto name = find_input_table(model, hints).name;
  EmbeddingTable table{name, model.tensor(name), Vocabulary::of(model, hints), {}, model.sources()};
  if (table.vocabulary.tokenizer) table.tokens = table.vocabulary.tokenizer->tokens_by_id();
  table.tokens.resize(table.vocabulary.rows);
  return table;
}

EmbeddingStats embedding_stats(const EmbeddingTable& table) {
  const auto rows = table.token_rows();
  const auto norms = measure_rows(rows, [](const at::Tensor& block) { return block.norm(2, 1); });
  const auto norm_of_mean = mean_row(rows).norm().item<double>();
  return {.min_norm = norms.min().item<double>(),
          .median_norm = norms.median().item<double>(),
          .mean_norm = norms.mean().item<double>(),
          .max_norm = norms.max().item<double>(),
          .norm_of_mean = norm_of_mean,
          .spread = std::sqrt(std::max(0.0, norms.square().mean().item<double>() - norm_of_mean * norm_of_mean)),
          .zero_rows = (norms == 0).sum().item<std::int64_t>()};
}

void save_moments(const EmbeddingTable& table, const std::filesystem::path& target, const WriteOptions& options) {
  require_file_name(target, {".safetensors"});
  check_target(target, options, table.sources);
  const auto [mean, covariance] = fit_moments(table.token_rows());
  save_safetensors({{{"mean", LazyTensor(mean)}, {"covariance", LazyTensor(covariance)}}, {{"version", "1"}}}, target,
                   options);
}

std::vector<Neighbor> nearest_tokens(const EmbeddingTable& table, std::int64_t id, std::int64_t count) {
  if (count < 1) fail(ErrorKind::usage, "The number of neighbours must be at least 1, not ", count, ".");
  const auto query = table.values.rows(id, 1).load().to(at::kDouble).squeeze(0);
  const auto length = query.norm().item<double>();
  if (length == 0 || !std::isfinite(length))
    fail(ErrorKind::damaged, "Row ", id, " is zero or not finite, so it has no direction to compare.");
  const auto cosines = measure_rows(table.token_rows(), [&](const at::Tensor& block) {
    return block.mv(query) / (block.norm(2, 1) * length).clamp_min(1e-300);
  });

  const auto order = cosines.argsort(/*stable=*/true, 0, /*descending=*/true);
  std::vector<Neighbor> nearest;
  for (const auto other : std::span(order.const_data_ptr<std::int64_t>(), order.numel())) {
    if (std::ssize(nearest) == count) break;
    if (other != id) nearest.push_back({other, table.tokens[other], cosines.const_data_ptr<double>()[other]});
  }
  return nearest;
}

}  // namespace tokengraft
