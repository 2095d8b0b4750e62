#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/rope.h"
#include "tokengraft/core/error.h"

#include "formats/gguf/read/stored_settings.h"

namespace tokengraft {
namespace {

using Divisors = std::vector<double>;

/// What slows each wave. Empty if the file has no such tensor.
Divisors stored_divisors(const StoredSettings& settings, const std::string& name, std::int64_t dims) {
  const auto* stored = is_rope_tensor(settings.architecture, name) ? settings.header.tensor(name) : nullptr;
  if (stored == nullptr) return {};
  if (dims < 2 || stored->shape != Shape{dims / 2} || stored->type != BlockType::f32)
    fail(ErrorKind::mismatch, in_quotes(name), " must be f32 [", dims / 2,
         "], with a number for each of RoPE's waves.");
  const auto values = LazyTensor(DType::F32, stored->shape, stored->bytes).load();
  Divisors divisors(values.const_data_ptr<float>(), values.const_data_ptr<float>() + values.numel());
  if (!std::ranges::all_of(divisors, [](double value) { return std::isfinite(value) && value > 0; }))
    fail(ErrorKind::damaged, in_quotes(name), " has a number that is not finite and above zero.");
  return divisors;
}

bool slows_alike(const Rope& rope, const Divisors& divisors) {
  const auto own = (rope_frequencies({rope.dims, rope.theta}) / rope_frequencies(rope)).to(at::kDouble);
  return own.allclose(at::tensor(divisors), /*rtol=*/1e-5);
}

/// Llama 3's scaling, or Gemma 4's, if that is what the divisors came from. Else null.
OrderedJson named_scaling(const StoredSettings& settings, const Divisors& divisors, std::int64_t dims, double theta) {
  constexpr double kStill = 1e20;
  const auto turning = std::ranges::count(divisors, divisors.front());
  if (settings.is("gemma4") &&
      std::all_of(divisors.begin() + turning, divisors.end(), [](double x) { return x > kStill; })) {
    return {{"rope_type", "proportional"},
            {"partial_rotary_factor", turning_share(2 * turning, dims)},
            {"factor", divisors.front()}};
  }
  const Rope llama3{.dims = dims,
                    .theta = theta,
                    .scaling = RopeScaling::llama3,
                    .factor = std::round(divisors.back() * 1000) / 1000,
                    .original_context = settings.size("rope.scaling.original_context_length", 8192)};
  if (llama3.factor < 1 || !slows_alike(llama3, divisors)) return nullptr;
  return {{"rope_type", "llama3"},
          {"factor", llama3.factor},
          {"low_freq_factor", llama3.low_turns},
          {"high_freq_factor", llama3.high_turns},
          {"original_max_position_embeddings", llama3.original_context}};
}

OrderedJson stored_yarn(const StoredSettings& settings, double factor, std::int64_t original, double magnitude) {
  const auto gain = [&](double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); };
  OrderedJson yarn = {{"rope_type", "yarn"}, {"factor", factor}, {"original_max_position_embeddings", original}};
  if (settings.is("mistral3")) {  // llama.cpp reads these for no other family of ours.
    yarn["beta_fast"] = settings.number("rope.scaling.yarn_beta_fast", 32);
    yarn["beta_slow"] = settings.number("rope.scaling.yarn_beta_slow", 1);
    magnitude /= gain(settings.number("rope.scaling.yarn_log_multiplier", 0));
  }
  if (magnitude != 1) yarn["attention_factor"] = magnitude * gain(1);
  return yarn;
}

}  // namespace

double turning_share(std::int64_t dims, std::int64_t head_dim) {
  const double share = static_cast<double>(dims) / static_cast<double>(head_dim);
  return share * static_cast<double>(head_dim) < static_cast<double>(dims) ? std::nextafter(share, 2.0) : share;
}

bool is_rope_tensor(const GgufArchitecture& architecture, const std::string& name) {
  return (architecture.rope_divisors && name == "rope_freqs.weight") ||
         (architecture.longrope && (name == "rope_factors_long.weight" || name == "rope_factors_short.weight"));
}

OrderedJson stored_rope_scaling(const StoredSettings& settings, std::int64_t dims, double theta) {
  const auto type = settings.header.text(settings.key("rope.scaling.type")).value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn" && type != "longrope")
    fail(ErrorKind::unsupported, "Its RoPE scaling is ", in_quotes(type), ". Supported: none, linear, yarn, longrope.");
  const double factor =
      type == "none" ? 1 : settings.number("rope.scaling.factor", settings.number("rope.scale_linear", 1));
  const double magnitude = settings.number("rope.scaling.attn_factor", 1);
  const auto context = settings.size("context_length");
  auto original = settings.size("rope.scaling.original_context_length", context);
  auto shorter = stored_divisors(settings, "rope_factors_short.weight", dims);
  auto longer = stored_divisors(settings, "rope_factors_long.weight", dims);
  const auto fixed = stored_divisors(settings, "rope_freqs.weight", dims);
  const bool has_divisors = !fixed.empty() || !shorter.empty() || !longer.empty();
  if (type == "yarn" && has_divisors) fail(ErrorKind::unsupported, "It scales RoPE both by YaRN and by a tensor.");
  if (type == "yarn") return stored_yarn(settings, factor, original, magnitude);
  if (!has_divisors && magnitude == 1)
    return factor == 1 ? OrderedJson{{"rope_type", "default"}}
                       : OrderedJson{{"rope_type", "linear"}, {"factor", factor}};
  if (!fixed.empty() && factor == 1 && magnitude == 1) {
    if (auto named = named_scaling(settings, fixed, dims, theta); !named.is_null()) return named;
  }
  // LongRoPE with the same factors for every length expresses any divisors.
  if (!has_divisors || !fixed.empty()) shorter = longer = fixed.empty() ? Divisors(dims / 2, 1) : fixed;
  if (shorter == longer && settings.number("attention.temperature_scale", 0) == 0) original = context;
  for (auto* divisors : {&shorter, &longer}) std::ranges::for_each(*divisors, [&](double& value) { value *= factor; });
  return {{"rope_type", "longrope"},
          {"short_factor", shorter},
          {"long_factor", longer},
          {"factor",
           std::max(1.0, static_cast<double>(context) / static_cast<double>(std::max<std::int64_t>(original, 1)))},
          {"attention_factor", magnitude},
          {"original_max_position_embeddings", original}};
}

}  // namespace tokengraft
