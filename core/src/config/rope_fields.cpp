#include "config/rope_fields.h"

#include <cmath>

namespace tokengraft {
namespace {

/// transformers takes a 0 for an absent value here.
double unless_zero(const ConfigFields& parameters, const std::string& key, double fallback) {
  return parameters.is(key, 0) ? fallback : parameters.positive(key, fallback);
}

void read_llama3_scaling(const ConfigFields& parameters, Rope& rope) {
  rope.scaling = RopeScaling::llama3;
  rope.factor = parameters.positive("factor");
  rope.low_turns = parameters.positive("low_freq_factor");
  rope.high_turns = parameters.positive("high_freq_factor");
  if (rope.high_turns <= rope.low_turns) parameters.reject("high_freq_factor", "above low_freq_factor");
}

void read_yarn(const ConfigFields& parameters, double stretch, Rope& rope) {
  rope.scaling = RopeScaling::yarn;
  rope.factor = stretch;
  rope.low_turns = unless_zero(parameters, "beta_slow", 1);
  rope.high_turns = unless_zero(parameters, "beta_fast", 32);
  rope.whole_bounds = parameters.flag("truncate", true);
  const auto gain = [&](double weight) { return stretch <= 1 ? 1 : 0.1 * weight * std::log(stretch) + 1; };
  const double own = unless_zero(parameters, "mscale", 0);
  const double all = unless_zero(parameters, "mscale_all_dim", 0);
  rope.magnitude = parameters.positive("attention_factor", own > 0 && all > 0 ? gain(own) / gain(all) : gain(1));
}

void read_longrope(const ConfigFields& parameters, double stretch, Rope& rope) {
  constexpr double kLeastFactor = 1e-6;
  rope.scaling = RopeScaling::longrope;
  rope.short_factors = parameters.numbers("short_factor", rope.dims / 2, kLeastFactor);
  rope.long_factors = parameters.numbers("long_factor", rope.dims / 2, kLeastFactor);
  rope.magnitude = parameters.positive(
      "attention_factor", stretch <= 1 ? 1 : std::sqrt(1 + std::log(stretch) / std::log(rope.original_context)));
}

}  // namespace

ConfigFields rope_parameters(const ConfigFields& fields) {
  auto parameters = fields.object(fields.object("rope_scaling").keys().empty() ? "rope_parameters" : "rope_scaling");
  for (const char* type : {"full_attention", "sliding_attention"}) parameters.require_neutral(type, nullptr);
  return parameters;
}

ConfigFields rope_parameters(const ConfigFields& fields, bool sliding) {
  const auto by_type = fields.object("rope_parameters");
  for (const char* flat : {"rope_type", "rope_theta"}) by_type.require_neutral(flat, nullptr);
  if (sliding) return by_type.object("sliding_attention");
  if (!fields.has("rope_scaling")) return by_type.object("full_attention");
  if (by_type.has("full_attention")) fields.refuse("rope_scaling", "rope_parameters or rope_scaling, but not both");
  return fields.object("rope_scaling");
}

Rope read_rope(const ConfigFields& fields, const ConfigFields& parameters, std::int64_t head_dim, std::int64_t context,
               const RopeDefaults& defaults) {
  fields.require_neutral("rope_interleaved", false);
  const std::string key = parameters.has("rope_type") ? "rope_type" : "type";
  auto type = parameters.text(key, "default");
  if (fields.is("model_type", "phi3") && (type == "su" || type == "yarn")) type = "longrope";

  const std::string share_key = "partial_rotary_factor";
  if (!defaults.share && type != "proportional") {
    fields.require_neutral(share_key, 1);
    parameters.require_neutral(share_key, 1);
  }
  const double share = parameters.positive(share_key, fields.positive(defaults.share_key, defaults.share.value_or(1)));
  if (share > 1)
    parameters.has(share_key) ? parameters.reject(share_key, "at most 1")
                              : fields.reject(defaults.share_key, "at most 1");
  Rope rope{.dims = static_cast<std::int64_t>(static_cast<double>(head_dim) * share),
            .theta = parameters.positive("rope_theta", fields.positive(defaults.theta_key, defaults.theta))};

  if (type == "linear") {
    rope.factor = parameters.positive("factor");
  } else if (type == "proportional") {
    rope.factor = parameters.positive("factor", 1);
    rope.still_waves = head_dim / 2 - rope.dims / 2;
    rope.dims = head_dim;
  } else if (type == "dynamic") {
    rope.scaling = RopeScaling::dynamic;
    rope.factor = parameters.positive("factor");
    rope.original_context = context;
  } else if (type == "llama3" || type == "yarn" || type == "longrope") {
    const std::string original = "original_max_position_embeddings";
    rope.original_context = fields.size(original, parameters.size(original, context, 2), 2);
    const double stretch =
        parameters.positive("factor", static_cast<double>(context) / static_cast<double>(rope.original_context));
    if (type == "llama3") read_llama3_scaling(parameters, rope);
    if (type == "yarn") read_yarn(parameters, stretch, rope);
    if (type == "longrope") read_longrope(parameters, stretch, rope);
  } else if (type != "default") {
    parameters.refuse(key, "default, dynamic, linear, llama3, longrope, proportional, yarn");
  }
  return rope;
}

}  // namespace tokengraft
