#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "model/sublayer.h"
#include "ops/activation.h"

namespace tokengraft {
namespace {

using Linears = std::vector<std::shared_ptr<const FrozenLinear>>;

/// Views of one stored stack, unless they are quantised.
Linears read_stack(const ExpertsConfig& config, const ModuleReader& reader, const std::string& name,
                   std::int64_t outputs, std::int64_t inputs) {
  const bool transposed = reader.config.names.experts_transposed;
  const auto stored = reader.stored_name(name, "");
  const std::vector shape{config.experts, transposed ? inputs : outputs, transposed ? outputs : inputs};
  const bool quantized = reader.quantization != Quantization::none;
  at::Tensor stack;
  const auto weight_of = [&](std::int64_t i) {
    if (auto own = reader.quantized({stored, shape, i})) return *own;
    if (!stack.defined())
      stack = quantized ? reader.read(stored, shape) : reader.keep(stored, reader.read(stored, shape));
    const auto matrix = transposed ? stack[i].t() : stack[i];
    return quantized ? reader.keep_matrix(concat(stored, '.', i), matrix) : Weight(matrix);
  };
  const auto biases =
      config.bias ? reader.numbers(name + "_bias", {config.experts, outputs}).to(reader.dtype) : at::Tensor();
  Linears experts;
  for (std::int64_t i = 0; i < config.experts; ++i) {
    const Projection one{
        .tensor = stored, .weight = weight_of(i), .bias = config.bias ? biases[i] : biases, .transposed = transposed};
    experts.push_back(std::make_shared<FrozenLinear>(std::vector{one}, reader.ops, reader.int8));
  }
  return experts;
}

class Experts final : public Sublayer {
 public:
  Experts(const ExpertsConfig& config, const ModuleReader& reader) : config_(config) {
    const auto& names = reader.config.names;
    const auto width = reader.config.hidden_size;
    const auto inner = config.intermediate_size;
    // A small error in the router would choose other experts.
    auto exact = reader;
    exact.quantization = Quantization::none;
    const auto module = names.prefix + reader.scope + names.experts;
    auto router = exact.linear({{names.router, config.experts}}, width, config.bias)->projections();
    // transformers has it beside the experts, whatever the files call their parent.
    router.front().module = module.substr(0, module.rfind('.')) + names.router.substr(names.router.rfind('.'));
    router_ = std::make_shared<FrozenLinear>(std::move(router), reader.ops);
    Linears inputs;
    Linears outputs;
    if (names.experts_apart.empty()) {
      inputs = read_stack(config, reader, names.experts + ".gate_up_proj", 2 * inner, width);
      outputs = read_stack(config, reader, names.experts + ".down_proj", width, inner);
    }
    for (auto i = std::ssize(inputs); i < config.experts; ++i) {
      const auto name = [&](int part) {
        return concat(names.experts_apart, '.', i, '.', names.expert_matrices.at(part));
      };
      inputs.push_back(reader.linear({{name(0), inner}, {name(1), inner}}, width, config.bias));
      outputs.push_back(reader.linear({{name(2), width}}, inner, config.bias));
    }
    input_ = std::make_unique<FrozenExperts>(module + ".gate_up_proj", std::move(inputs));
    output_ = std::make_unique<FrozenExperts>(module + ".down_proj", std::move(outputs));
  }

  [[nodiscard]] at::Tensor forward(const LinearInput& input, LayerRun& run) const override {
    const auto& x = input.values;
    const auto scores = run.plan.run(*router_, input).to(at::promote_types(x.scalar_type(), at::kFloat));
    const auto [best, chosen] = scores.topk(config_.chosen, 1);
    const auto weights = config_.normalized ? best.softmax(1) : scores.softmax(1).gather(1, chosen);

    // Each token once for each of its experts, in the experts' order. Their counts are the one thing read back.
    const auto [sorted, order] = chosen.flatten().sort(/*stable=*/true, 0, /*descending=*/false);
    const auto counted = sorted.bincount({}, config_.experts).cpu();
    const at::IntArrayRef counts(counted.const_data_ptr<std::int64_t>(), config_.experts);
    const auto tokens = order.div(config_.chosen, "floor");
    const auto inner = run.plan.run(*input_, x.index_select(0, tokens), counts);
    const auto gated = config_.limit > 0 ? activate_limited(inner, config_.limit)
                                         : activate_gated(inner, config_.activation, run.plan.ops).values;
    const auto results = run.plan.run(*output_, gated, counts);
    return at::zeros_like(x).index_add_(0, tokens,
                                        results * weights.flatten().index_select(0, order).unsqueeze(1).to(x.dtype()));
  }

  [[nodiscard]] std::vector<const FrozenLinear*> linears() const override { return {}; }
  [[nodiscard]] std::vector<const FrozenExperts*> experts() const override { return {input_.get(), output_.get()}; }
  [[nodiscard]] const FrozenLinear* router() const override { return router_.get(); }

 private:
  ExpertsConfig config_;
  std::shared_ptr<const FrozenLinear> router_;
  std::unique_ptr<const FrozenExperts> input_;
  std::unique_ptr<const FrozenExperts> output_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const ExpertsConfig& config, const ModuleReader& reader,
                                        std::int64_t /*layer*/) {
  return std::make_unique<Experts>(config, reader);
}

}  // namespace tokengraft
