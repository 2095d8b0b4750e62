#include "merge/short_pass.h"

#include <algorithm>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/layer_matrices.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/io/row_splice.h"

#include "merge/folded_lora.h"
#include "peft/expert_factors.h"

namespace tokengraft {
namespace {

/// The largest activations are mostly at a text's first token, and at its first full stop or line end.
constexpr const char* kProbeText = "The sum of 17 and 25 is 42.\n\nIs it? Yes";
constexpr std::int64_t kProbeSpread = 6;

/// `input` times a matrix that is stored as [out, in], or transposed.
at::Tensor streamed_product(const at::Tensor& input, const LazyTensor& matrix, bool transposed) {
  auto output = at::zeros({input.size(0), matrix.shape()[transposed ? 1 : 0]}, at::kFloat);
  for_each_row_block(matrix.row_source(), at::kFloat, [&](std::int64_t begin, const at::Tensor& block) {
    if (transposed) {
      output.addmm_(input.narrow(1, begin, block.size(0)), block);
    } else {
      output.narrow(1, begin, block.size(0)).copy_(input.mm(block.t()));
    }
  });
  return output;
}

LazyTensor overlaid(const LazyTensor& table, const StoredRows& rows) {
  return rows.ids.empty() ? table : replace_rows(table.to(DType::F32), rows.ids, rows.values);
}

/// A decoder without its matrices and tables, and hooks that read those from the checkpoint.
class StreamedModel {
 public:
  StreamedModel(const Checkpoint& checkpoint, const Probe& probe)
      : checkpoint_(checkpoint), probe_(probe), model_(without_matrices(checkpoint, probe.with_head)) {
    for (const auto* table : model_->tables()) tables_[table] = checkpoint.tensor(table->table().tensor);
    head_ = checkpoint.tensor(model_->head_table().tensor);
  }

  /// False if some of its LoRA has no place.
  bool add(const StoredWeights& adapter, const std::optional<LazyTensor>& head) {
    std::set<std::string> modules;
    for (auto& [table, values] : tables_) {
      if (table == &model_->input_table()) values = overlaid(values, adapter.table);
      if (table == model_->per_layer_table()) values = overlaid(values, adapter.per_layer);
      modules.insert(table->table().module);
    }
    if (model_->config().has_head) head_ = overlaid(head.value_or(head_), adapter.head);
    auto all = adapter.factors;
    if (model_->config().names.experts_apart.empty()) stack_expert_factors(all, model_->config());
    auto layers = linears();
    for (const auto* experts : model_->experts()) {
      modules.insert(experts->module());
      for (const auto& expert : experts->experts()) layers.push_back(expert.get());
    }
    for (const auto* linear : layers) {
      for (const auto& projection : linear->projections()) modules.insert(projection.module);
    }
    for (const auto& [module, factors] : all) {
      if (model_->config().names.is_in_tower(module)) continue;
      const auto* own = own_name(modules, module);
      if (own == nullptr) return false;
      factors_[*own] = factors;
    }
    return true;
  }

  ShortPass run() {
    const at::NoGradGuard no_grad;
    const PassOptions pass{.adapter = hooks()};
    const auto& tokens = probe_.tokens;
    auto stream = model_->embed(tokens, pass);
    if (probe_.with_layers)
      stream = model_->run_layers(stream, tokens, {0, model_->config().layer_count()}, nullptr, pass);
    std::vector outputs{seen(model_->final_norm(seen(stream), pass))};
    if (model_->config().has_head) {
      const auto step = std::max<std::int64_t>(1, tokens.size() / kProbeSpread);
      const auto logits = model_->logits(outputs[0].slice(0, 0, tokens.size(), step).contiguous(), pass);
      outputs.push_back(logits - logits.mean(1, /*keepdim=*/true));
    }
    return {outputs, largest_.item<double>()};
  }

 private:
  static std::shared_ptr<Decoder> without_matrices(const Checkpoint& checkpoint, bool with_head) {
    const auto config = stored_config(checkpoint, with_head);
    const Decoder empty(config, absent_weight, at::kFloat);
    auto absent = layer_matrices(config);
    for (const auto* linear : empty.linears()) {
      for (const auto& projection : linear->projections()) absent[projection.tensor];
    }
    for (const auto* table : {&empty.input_table(), empty.per_layer_table()}) {
      if (table != nullptr) absent[table->table().tensor];
    }
    const auto read = [&](const std::string& name, const Shape& shape) {
      const auto& tensor = checkpoint.tensor(name);
      if (tensor.shape() != shape || !is_plain_float(tensor.dtype()))
        fail(ErrorKind::mismatch, in_quotes(name), " is quantised, or has another shape than the config calls for.");
      return absent.contains(name) ? absent_weight(name, shape) : tensor.to(DType::F32).load();
    };
    return std::make_shared<Decoder>(config, read, at::kFloat, Ops::reference);
  }

  [[nodiscard]] std::vector<const FrozenLinear*> linears() const {
    auto all = model_->linears();
    std::ranges::copy(model_->routers(), std::back_inserter(all));
    return all;
  }

  at::Tensor seen(const at::Tensor& values) {
    if (values.numel() > 0) largest_ = largest_.maximum(values.abs().max());
    return values;
  }

  /// `expert` is the place in a stack, and plays no part for a lone matrix.
  at::Tensor project(const FrozenLinear& linear, const at::Tensor& input, std::int64_t expert = 0) {
    std::vector<at::Tensor> parts;
    for (const auto& projection : linear.projections()) {
      auto matrix = &linear == &model_->head() ? head_ : checkpoint_.tensor(projection.tensor);
      if (const auto shape = matrix.shape(); shape.size() == 3)
        matrix = matrix.rows(expert, 1).reshape({shape[1], shape[2]});
      parts.push_back(streamed_product(seen(input), matrix, projection.transposed));
      add_lora(parts.back(), input, projection.module, expert);
      apply_dora(parts.back(), projection.module, matrix, projection.transposed);
      if (projection.bias.defined()) parts.back() += projection.bias;
    }
    return seen(at::cat(parts, 1));
  }

  void add_lora(at::Tensor& output, const at::Tensor& input, const std::string& module, std::int64_t expert) const {
    const auto found = factors_.find(module);
    if (found == factors_.end()) return;
    const auto read = [&](const LazyTensor& factor) {
      return (factor.shape().size() == 3 ? factor.rows(expert, 1).load()[0] : factor.load()).to(at::kFloat);
    };
    output.addmm_(input.mm(read(found->second.a).t()), read(found->second.b).t(), 1, found->second.scale);
    if (found->second.bias) output.add_(read(*found->second.bias), found->second.scale);
  }

  void apply_dora(at::Tensor& output, const std::string& module, const LazyTensor& matrix, bool transposed) const {
    const auto found = factors_.find(module);
    if (found != factors_.end() && found->second.magnitude) output *= dora_gains(found->second, matrix, transposed);
  }

  [[nodiscard]] at::Tensor look_up(const FrozenTable& table, const at::Tensor& ids) const {
    const auto* first = ids.const_data_ptr<std::int64_t>();
    auto rows = take_rows(tables_.at(&table), std::vector(first, first + ids.numel())).load().to(at::kFloat);
    const auto& module = table.table().module;
    if (!factors_.contains(module)) return rows;
    add_lora(rows, at::one_hot(ids, tables_.at(&table).shape()[0]).to(at::kFloat), module, 0);
    apply_dora(rows, module, tables_.at(&table), /*transposed=*/true);
    return rows;
  }

  std::shared_ptr<const Hooks> hooks() {
    Hooks hooks{model_.get()};
    for (const auto& item : tables_) hooks.tables[item.first] = std::bind_front(&StreamedModel::look_up, this);
    for (const auto* linear : linears()) {
      hooks.linears[linear].forward = [this](const FrozenLinear& base, const LinearInput& input, const PassOptions&) {
        return project(base, input.values);
      };
    }
    for (const auto* experts : model_->experts()) {
      hooks.experts[experts] = [this](const FrozenExperts& base, const at::Tensor& input, at::IntArrayRef counts) {
        const auto inputs = input.split_with_sizes(counts);
        std::vector<at::Tensor> parts;
        for (std::int64_t i = 0; i < std::ssize(inputs); ++i) {
          if (counts[i] == 0) continue;
          parts.push_back(project(*base.experts()[i], inputs[i], i));
          add_lora(parts.back(), inputs[i], base.module(), i);
        }
        return at::cat(parts);
      };
    }
    for (std::int64_t layer = 0; layer < model_->config().layer_count(); ++layer) {
      hooks.additions[layer]["watch"] = [this](const at::Tensor& hidden, const PackedTokens&, std::any*) {
        return at::zeros_like(seen(hidden));
      };
    }
    return std::make_shared<const Hooks>(std::move(hooks));
  }

  const Checkpoint& checkpoint_;
  const Probe& probe_;
  std::shared_ptr<Decoder> model_;
  std::map<const FrozenTable*, LazyTensor> tables_;
  LazyTensor head_;
  std::map<std::string, StoredFactors> factors_;  ///< By the decoder's names.
  at::Tensor largest_ = at::zeros({}, at::kFloat);
};

Probe probe_for(const Checkpoint& model, bool with_head, const std::vector<std::int64_t>& rows) {
  Probe probe{.with_head = with_head};
  const StreamedModel has_every_tensor(model, probe);
  const auto config = stored_config(model, with_head);
  const auto tokenizer = find_tokenizer(model);
  const auto text = tokenizer ? tokenizer->encode(kProbeText) : std::vector<std::int64_t>();
  auto marked = boundary_ids(model, tokenizer).end_ids;
  marked.resize(std::min<std::size_t>(marked.size(), 2));
  if (const auto start = start_id(model, tokenizer)) marked.insert(marked.begin(), *start);
  std::vector<std::int64_t> spread;
  for (std::int64_t i = 0; i < kProbeSpread; ++i) {
    spread.push_back((2 * i + 1) * config.vocab_size / (2 * kProbeSpread));
    if (!rows.empty()) marked.push_back(rows[i * std::ssize(rows) / kProbeSpread]);
  }
  std::vector documents = {text, marked, spread};
  for (auto& ids : documents) {
    std::erase_if(ids, [&](std::int64_t id) { return id < 0 || id >= config.vocab_size; });
    ids.resize(std::min(std::ssize(ids), config.context));
  }
  std::erase_if(documents, [](const auto& ids) { return ids.empty(); });
  probe.tokens = PackedTokens::pack(documents);
  return probe;
}

}  // namespace

std::optional<Probe> Probe::of(const Checkpoint& model, bool with_head, const std::vector<std::int64_t>& rows) {
  // A merge works by names, and so takes models that the decoder refuses.
  return unless_refused([&] { return probe_for(model, with_head, rows); });
}

ShortPass ShortPass::of(const Checkpoint& model, const Probe& probe) { return StreamedModel(model, probe).run(); }

std::optional<ShortPass> ShortPass::of(const Checkpoint& model, const Probe& probe, const StoredWeights& adapter,
                                       const std::optional<LazyTensor>& head) {
  StreamedModel streamed(model, probe);
  return streamed.add(adapter, head) ? std::optional(streamed.run()) : std::nullopt;
}

double ShortPass::distance_from(const ShortPass& other) const {
  auto worst = at::zeros({}, at::kFloat);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto& theirs = other.outputs.at(i);
    worst = worst.maximum(((outputs[i] - theirs).norm(2, 1) / theirs.norm(2, 1).clamp_min(1e-30)).median());
  }
  return worst.item<double>();
}

}  // namespace tokengraft
