#pragma once

#include "tokengraft/core/decoder_config.h"

#include "config/config_fields.h"

namespace tokengraft {

/// What a family takes where a config does not say.
struct RopeDefaults {
  double theta = 10000;
  std::optional<double> share;           ///< Of a head that turns. Nothing for a family that can only turn all of it.
  std::string theta_key = "rope_theta";  ///< Where transformers 4 wrote these two.
  std::string share_key = "partial_rotary_factor";
};

/// `rope_parameters`, or the older `rope_scaling`, where all layers have the same.
ConfigFields rope_parameters(const ConfigFields& fields);

/// The same for a family that keeps them by the type of layer. The older `rope_scaling` is for full attention alone.
ConfigFields rope_parameters(const ConfigFields& fields, bool sliding);

Rope read_rope(const ConfigFields& fields, const ConfigFields& parameters, std::int64_t head_dim, std::int64_t context,
               const RopeDefaults& defaults = {});

}  // namespace tokengraft
