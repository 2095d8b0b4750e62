#include <numeric>

#include "tokengraft/core/detail/replaced_rows.h"

#include "adapters/parts.h"
#include "adapters/row_overlay.h"

namespace tokengraft {
namespace {

std::vector<std::int64_t> table_ids(const AdapterOptions& options, std::int64_t vocab_size) {
  if (!options.all_rows) return options.rows;
  std::vector<std::int64_t> ids(vocab_size);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

struct OverTable {
  std::shared_ptr<const RowOverlay> rows;

  at::Tensor operator()(const FrozenTable& base, const at::Tensor& ids) const {
    return rows->embed(ids, base.forward(ids));
  }
};

struct OverHead {
  std::shared_ptr<const RowOverlay> rows;
  decltype(LinearHook::forward) inner;  ///< The head's hook so far, which may be empty.

  at::Tensor operator()(const FrozenLinear& head, const LinearInput& input, const PassOptions& pass) const {
    const auto& hidden = input.values;
    if (rows->whole() && !inner)
      return at::linear(hidden, rows->rows().values.to(hidden.dtype()), head.projections().front().bias);
    return rows->correct_logits(inner ? inner(head, input, pass) : head.forward(hidden), hidden,
                                head.projections().front().weight);
  }
};

struct RowsPart final : AdapterPart {
  RowsPart(const Decoder& model, const AdapterOptions& options) {
    const auto overlay = [&](const char* name, const Projection& base, const std::vector<std::int64_t>& ids) {
      return ids.empty() ? nullptr
                         : register_module(name, std::make_shared<RowOverlay>(base, ids, trained_dtype(model.dtype())));
    };
    const auto ids = table_ids(options, model.config().vocab_size);
    table = overlay("table", model.input_table().table(), ids);
    if (const auto* second = model.per_layer_table()) per_layer = overlay("per_layer", second->table(), ids);
    head_follows = model.config().tied_head && !options.head_rows;
    if (!head_follows) head = overlay("head", model.head_table(), options.head_rows.value_or(ids));
  }

  void hook_into(Hooks& hooks) const override {
    if (table) hooks.tables[&hooks.model->input_table()] = OverTable{table};
    if (per_layer) hooks.tables[hooks.model->per_layer_table()] = OverTable{per_layer};
    if (const auto& rows = head_follows ? table : head) {
      auto& hook = hooks.linears[&hooks.model->head()];
      hook.parameters.push_back(rows->rows().values);
      const OverHead over{rows, hook.forward};
      hook.forward = over;
      if (!over.inner) hook.forward = detail::ReplacedRows{over, std::bind_front(&RowOverlay::embed, rows)};
    }
  }

  [[nodiscard]] std::vector<TrainedTensor> trained_tensors() const override {
    std::vector<TrainedTensor> all;
    if (table) all.push_back({"rows.table", table->rows().values, RateGroup::table_rows});
    if (per_layer) all.push_back({"rows.per_layer", per_layer->rows().values, RateGroup::table_rows});
    if (head) all.push_back({"rows.head", head->rows().values, RateGroup::head_rows});
    return all;
  }

  std::shared_ptr<RowOverlay> table;
  std::shared_ptr<RowOverlay> per_layer;
  std::shared_ptr<RowOverlay> head;
  bool head_follows = false;
};

}  // namespace

std::shared_ptr<AdapterPart> make_rows_part(const Decoder& model, const AdapterOptions& options, RowsByTable& rows) {
  auto part = std::make_shared<RowsPart>(model, options);
  if (part->per_layer) rows.per_layer = part->per_layer->rows();
  if (part->table) rows.table = part->table->rows();
  if (part->head) rows.head = part->head->rows();
  return part->table || part->head ? part : nullptr;
}

RowsByTable rows_in(const Hooks& hooks) {
  RowsByTable rows;
  for (const auto& [table, hook] : hooks.tables) {
    if (const auto* over = hook.target<OverTable>())
      (table == &hooks.model->input_table() ? rows.table : rows.per_layer) = over->rows->rows();
  }
  for (const auto& [linear, hook] : hooks.linears) {
    const auto* replaced = hook.forward.target<detail::ReplacedRows>();
    const auto& forward = replaced != nullptr ? replaced->forward : hook.forward;
    if (const auto* over = forward.target<OverHead>()) rows.head = over->rows->rows();
  }
  return rows;
}

}  // namespace tokengraft
