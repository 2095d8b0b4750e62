#pragma once

#include <set>
#include <string>

#include "tokengraft/core/json.h"

#include "formats/gguf/architecture.h"
#include "formats/gguf/read/gguf_header.h"

namespace tokengraft {

/// The keys of a file's own architecture, by their names without its prefix.
struct StoredSettings {
  const GgufHeader& header;
  GgufArchitecture architecture;

  [[nodiscard]] bool is(std::string_view name) const { return architecture.is(name); }
  [[nodiscard]] std::string key(const std::string& name) const { return architecture.name + '.' + name; }

  /// Where the file lists one for each layer, the largest. It must be there unless there is a fallback.
  [[nodiscard]] std::int64_t size(const std::string& name, std::optional<std::int64_t> fallback = std::nullopt) const;

  /// One for each layer, where the file may give one for all.
  [[nodiscard]] std::vector<std::int64_t> sizes(const std::string& name, std::int64_t layers) const;

  /// llama.cpp takes a 0 for an absent value.
  [[nodiscard]] double number(const std::string& name, std::optional<double> fallback = std::nullopt) const;
};

/// The `partial_rotary_factor` that gives `dims`, where the product is rounded down.
double turning_share(std::int64_t dims, std::int64_t head_dim);

/// Whether a tensor stands for a RoPE scaling, and so goes into the config.
bool is_rope_tensor(const GgufArchitecture& architecture, const std::string& name);

/// transformers' `rope_scaling`, for the layers with full attention, of which `dims` coordinates turn.
OrderedJson stored_rope_scaling(const StoredSettings& settings, std::int64_t dims, double theta);

/// The config.json with which transformers computes what llama.cpp does. `family` is the first that is written under
/// the file's architecture. Refuses a setting that it cannot express.
OrderedJson stored_model_config(const StoredSettings& settings, const std::string& family);

}  // namespace tokengraft
