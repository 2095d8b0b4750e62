#include "adapters/row_overlay.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {

bool TrainedRows::whole() const {
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
    if (ids[i] != i) return false;
  }
  return std::ssize(ids) == base.weight.outputs();
}

RowOverlay::RowOverlay(Projection base, std::vector<std::int64_t> ids, at::ScalarType dtype)
    : rows_{std::move(base), std::move(ids), {}}, whole_(rows_.whole()) {
  const auto& table = rows_.base.weight;
  std::vector<std::int64_t> slots(table.outputs(), -1);
  std::int64_t next = 0;
  for (const auto id : rows_.ids) {
    if (id < 0 || id >= table.outputs()) {
      fail(ErrorKind::usage, "There is no row ", id, " to train: the model has ids from 0 to ", table.outputs() - 1,
           ". Add the token to the model first.");
    }
    if (slots[id] >= 0) fail(ErrorKind::usage, "Row ", id, " is listed twice among those to train. List it once.");
    slots[id] = next++;
  }
  ids_ = at::tensor(rows_.ids, at::kLong).to(table.device());
  slots_ = at::tensor(slots, at::kLong).to(table.device());
  rows_.values = register_parameter("values", table.rows(ids_).detach().to(dtype));
}

at::Tensor RowOverlay::embed(const at::Tensor& ids, const at::Tensor& stored) const {
  const auto slots = slots_.to(ids.device()).take(ids.to(at::kLong));
  const auto trained = at::embedding(rows_.values, slots.clamp_min(0)).to(stored.dtype());
  return at::where(slots.ge(0).unsqueeze(-1), trained, stored);
}

// Adding a difference, where one might overwrite columns, spares backward a copy of the logits' gradient.
at::Tensor RowOverlay::correct_logits(const at::Tensor& logits, const at::Tensor& hidden, const Weight& head) const {
  const auto ids = ids_.to(hidden.device());
  const auto change = (rows_.values - head.rows(ids)).to(hidden.dtype());
  return logits.scatter_add_(1, ids.expand({hidden.size(0), -1}), hidden.mm(change.t()));
}

}  // namespace tokengraft
