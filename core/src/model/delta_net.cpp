#include <cmath>

#include <ATen/ATen.h>

#include "model/cache_cuts.h"
#include "model/sublayer.h"
#include "ops/activation.h"
#include "ops/convolution.h"
#include "ops/delta_rule.h"

namespace tokengraft {
namespace {

struct DeltaNetCache final : ForkingCache {
  at::Tensor history;
  at::Tensor state;

  [[nodiscard]] std::int64_t bytes() const override {
    return static_cast<std::int64_t>(history.nbytes() + state.nbytes());
  }

  [[nodiscard]] std::unique_ptr<MixerCache> fork(ForkedKeys) const override {
    auto made = std::make_unique<DeltaNetCache>(*this);
    made->state = state.clone();
    return made;
  }
};

class DeltaNet final : public Sublayer {
 public:
  DeltaNet(const DeltaNetConfig& config, const ModuleReader& reader, std::int64_t layer)
      : config_(config), layer_(layer) {
    const auto name = reader.config.names.delta_net + '.';
    const auto width = reader.config.hidden_size;
    const auto heads = config.value_heads;
    input_ = reader.linear({{name + "in_proj_qkv", 2 * keys_width() + values_width()},
                            {name + "in_proj_z", values_width()},
                            {name + "in_proj_b", heads},
                            {name + "in_proj_a", heads}},
                           width, /*bias=*/false);
    taps_ = reader.taps(name + "conv1d", 2 * keys_width() + values_width(), config.taps);
    rates_ = reader.values(name + "A_log", {heads}, [](const at::Tensor& logs) { return -logs.exp(); });
    step_bias_ = reader.values(name + "dt_bias", {heads});
    output_norm_ = reader.norm(name + "norm", config.value_dim, NormKind::rms_weighted);
    output_ = reader.linear({{name + "out_proj", width}}, values_width(), /*bias=*/false);

    // Keys get the length 1, and queries the length 1 / sqrt(key_dim).
    const auto size = static_cast<double>(config.key_dim);
    const auto to_length = [&](double length) {
      return FrozenNorm{.epsilon = 1e-6 / size,
                        .weight = rates_->stored.new_full({config.key_dim}, length / std::sqrt(size)),
                        .ops = reader.ops};
    };
    key_norm_ = to_length(1);
    query_norm_ = to_length(1 / std::sqrt(size));
  }

  [[nodiscard]] at::Tensor forward(const LinearInput& input, LayerRun& run) const override {
    auto& plan = run.plan;
    const auto taps = plan.read(taps_);
    const auto rates = plan.read(rates_);
    const auto wide = rates.scalar_type();
    const auto heads = config_.value_heads;
    const auto projected =
        plan.run(*input_, input).split_with_sizes({2 * keys_width() + values_width(), values_width(), heads, heads}, 1);
    const auto qkv = run.parts_of(projected[0]);
    const auto strengths = run.parts_of(projected[2].to(wide).sigmoid());
    const auto log_decays = run.parts_of(rates * at::softplus(projected[3].to(wide) + plan.read(step_bias_)));
    const auto read = run.by_part([&](std::size_t part, DocumentPlan& documents) {
      auto* cache = run.mixer_cache<DeltaNetCache>(layer_, part);
      const auto convolved =
          convolve(qkv[part], taps, documents, cache != nullptr ? &cache->history : nullptr, plan.ops);
      const auto own = activate(convolved, config_.activation)
                           .to(wide)
                           .split_with_sizes({keys_width(), keys_width(), values_width()}, 1);
      const DeltaInput steps{.queries = query_norm_.forward(own[0].unflatten(1, {config_.key_heads, -1})).values,
                             .keys = key_norm_.forward(own[1].unflatten(1, {config_.key_heads, -1})).values,
                             .values = own[2].unflatten(1, {heads, -1}),
                             .log_decays = log_decays[part],
                             .strengths = strengths[part]};
      return delta_rule(steps, documents, cache != nullptr ? &cache->state : nullptr, plan.ops);
    });
    const auto normed = plan.run(*output_norm_, read).values.flatten(1).to(projected[1].dtype());
    return plan.run(*output_, activate_gated(at::cat({projected[1], normed}, 1), Activation::silu, plan.ops));
  }

  [[nodiscard]] std::vector<const FrozenLinear*> linears() const override { return {input_.get(), output_.get()}; }

 private:
  [[nodiscard]] std::int64_t keys_width() const { return config_.key_heads * config_.key_dim; }
  [[nodiscard]] std::int64_t values_width() const { return config_.value_heads * config_.value_dim; }

  DeltaNetConfig config_;
  std::int64_t layer_;
  std::shared_ptr<const FrozenLinear> input_;
  std::shared_ptr<const FrozenValues> taps_;
  std::shared_ptr<const FrozenValues> rates_;  ///< A head's log decay in a step of size 1.
  std::shared_ptr<const FrozenValues> step_bias_;
  FrozenNorm query_norm_;
  FrozenNorm key_norm_;
  std::shared_ptr<const FrozenNorm> output_norm_;
  std::shared_ptr<const FrozenLinear> output_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const DeltaNetConfig& config, const ModuleReader& reader, std::int64_t layer) {
  return std::make_unique<DeltaNet>(config, reader, layer);
}

}  // namespace tokengraft
