#include "ops/convolution.h"

#include "model/cache_cuts.h"
#include "model/sublayer.h"

namespace tokengraft {
namespace {

struct ConvolutionCache final : ForkingCache {
  at::Tensor history;

  [[nodiscard]] std::int64_t bytes() const override { return static_cast<std::int64_t>(history.nbytes()); }

  /// A step replaces the history, and never writes into it.
  [[nodiscard]] std::unique_ptr<MixerCache> fork(ForkedKeys) const override {
    return std::make_unique<ConvolutionCache>(*this);
  }
};

class Convolution final : public Sublayer {
 public:
  Convolution(const ConvolutionConfig& config, const ModuleReader& reader, std::int64_t layer) : layer_(layer) {
    const auto& name = reader.config.names.convolution;
    const auto width = reader.config.hidden_size;
    input_ = reader.linear({{name + ".in_proj", 3 * width}}, width, config.bias);
    taps_ = reader.taps(name + ".conv", width, config.taps);
    if (config.bias)
      bias_ = reader.values(name + ".conv.bias", {width},
                            [dtype = reader.dtype](const at::Tensor& bias) { return bias.to(dtype); });
    output_ = reader.linear({{name + ".out_proj", width}}, width, config.bias);
  }

  [[nodiscard]] at::Tensor forward(const LinearInput& input, LayerRun& run) const override {
    const auto parts = run.plan.run(*input_, input).chunk(3, 1);
    const auto gated = run.parts_of(parts[0] * parts[2]);
    const auto taps = run.plan.read(taps_);
    const auto mixed = run.by_part([&](std::size_t part, DocumentPlan& documents) {
      auto* cache = run.mixer_cache<ConvolutionCache>(layer_, part);
      return convolve(gated[part], taps, documents, cache != nullptr ? &cache->history : nullptr, run.plan.ops);
    });
    return run.plan.run(*output_, parts[1] * (bias_ ? mixed + run.plan.read(bias_) : mixed));
  }

  [[nodiscard]] std::vector<const FrozenLinear*> linears() const override { return {input_.get(), output_.get()}; }

 private:
  std::int64_t layer_;
  std::shared_ptr<const FrozenLinear> input_;
  std::shared_ptr<const FrozenValues> taps_;
  std::shared_ptr<const FrozenValues> bias_;
  std::shared_ptr<const FrozenLinear> output_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const ConvolutionConfig& config, const ModuleReader& reader,
                                        std::int64_t layer) {
  return std::make_unique<Convolution>(config, reader, layer);
}

}  // namespace tokengraft
