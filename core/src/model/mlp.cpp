#include "model/sublayer.h"
#include "ops/activation.h"

namespace tokengraft {
namespace {

class Mlp final : public Sublayer {
 public:
  Mlp(const MlpConfig& config, const ModuleReader& reader) : config_(config) {
    const auto& names = reader.config.names;
    const auto inner = config.intermediate_size;
    input_ = reader.linear({{names.gate_up, 2 * inner}, {config.gated ? names.gate : "", inner}, {names.up, inner}},
                           reader.config.hidden_size, config.bias);
    output_ = reader.linear({{names.down, reader.config.hidden_size}}, inner, config.bias);
  }

  [[nodiscard]] at::Tensor forward(const LinearInput& input, LayerRun& run) const override {
    return run.plan.run(*output_, activated(run.plan.run(*input_, input), run.plan.ops));
  }

  [[nodiscard]] std::vector<const FrozenLinear*> linears() const override { return {input_.get(), output_.get()}; }

 private:
  [[nodiscard]] LinearInput activated(const at::Tensor& inner, Ops ops) const {
    return (config_.gated ? activate_gated : activate_ungated)(inner, config_.activation, ops);
  }

  MlpConfig config_;
  std::shared_ptr<const FrozenLinear> input_;
  std::shared_ptr<const FrozenLinear> output_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const MlpConfig& config, const ModuleReader& reader, std::int64_t /*layer*/) {
  return std::make_unique<Mlp>(config, reader);
}

}  // namespace tokengraft
