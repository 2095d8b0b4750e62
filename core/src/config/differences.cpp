#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

/// Keeps the name of the first pair that differs.
class Comparison {
 public:
  template <class Value>
  Comparison& operator()(const char* name, const Value& a, const Value& b) {
    if (!found && !(a == b)) found = name;
    return *this;
  }

  std::optional<std::string> found;
};

void compare(Comparison& same, const AttentionConfig& a, const AttentionConfig& b) {
  same("number of heads", std::pair(a.heads, a.kv_heads), std::pair(b.heads, b.kv_heads));
  same("head size", a.head_dim, b.head_dim)("attention scale", a.scale, b.scale)("sliding window", a.window, b.window);
  if (a.rope && b.rope) {
    same("RoPE scaling", std::pair(a.rope->scaling, a.rope->factor), std::pair(b.rope->scaling, b.rope->factor));
    same("partial RoPE", a.rope->dims, b.rope->dims)("RoPE theta", a.rope->theta, b.rope->theta);
  }
  same("use of RoPE", a.rope.has_value(), b.rope.has_value())("RoPE", a.rope, b.rope);
  same("query and key norms", a.norms, b.norms)("soft cap on scores", a.score_cap, b.score_cap);
  same("biases in its attention", std::pair(a.qkv_bias, a.output_bias), std::pair(b.qkv_bias, b.output_bias));
}

void compare(Comparison& same, const MlpConfig& a, const MlpConfig& b) {
  same("intermediate size", a.intermediate_size, b.intermediate_size)("activation", a.activation, b.activation);
  same("biases in its MLP", a.bias, b.bias);
}

void compare(Comparison& same, const ConvolutionConfig& a, const ConvolutionConfig& b) {
  same("biases in its convolution", a.bias, b.bias);
}

void compare(Comparison& same, const DeltaNetConfig& a, const DeltaNetConfig& b) {
  same("linear head sizes", std::pair(a.key_dim, a.value_dim), std::pair(b.key_dim, b.value_dim));
  same("activation", a.activation, b.activation);
}

void compare(Comparison& same, const ExpertsConfig& a, const ExpertsConfig& b) {
  same("normalisation of the experts' weights (norm_topk_prob)", a.normalized, b.normalized);
  same("activation", a.activation, b.activation);
}

template <class... Kinds>
void compare(Comparison& same, const char* name, const std::variant<Kinds...>& a, const std::variant<Kinds...>& b) {
  if (a.index() == b.index())
    std::visit([&](const auto& own) { compare(same, own, std::get<std::decay_t<decltype(own)>>(b)); }, a);
  same(name, a, b);
}

}  // namespace

std::optional<std::string> first_difference(const DecoderConfig& a, const DecoderConfig& b) {
  Comparison same;
  same("number of layers", a.layers.size(), b.layers.size());
  for (std::size_t i = 0; !same.found && i < a.layers.size(); ++i) {
    compare(same, "mixer", a.layers[i].mixer, b.layers[i].mixer);
    compare(same, "feed-forward", a.layers[i].feed_forward, b.layers[i].feed_forward);
    if (same("layout", a.layers[i], b.layers[i]).found) return concat("layer ", i, "'s ", *same.found);
  }
  same("kind of norm", a.norm, b.norm)("embedding scale", a.embedding_scale, b.embedding_scale);
  same("residual scale", a.residual_scale, b.residual_scale)("soft cap on logits", a.logit_cap, b.logit_cap);
  // Whatever is not named above is caught here.
  return same("layout", a, b).found;
}

}  // namespace tokengraft
