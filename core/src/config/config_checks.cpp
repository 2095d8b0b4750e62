#include "tokengraft/core/config_checks.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "config/config_fields.h"

namespace tokengraft {
namespace {

/// compressed-tensors' formats that store one byte for each weight.
bool stores_bytes(const ConfigFields& settings) {
  return std::ranges::any_of(std::array{"float-quantized", "int-quantized", "naive-quantized"},
                             [&](const char* format) { return settings.is("format", format); });
}

/// Code that was published with a model before transformers took it over. Of a decoder's, only the classes with a head
/// count: an embedding model keeps the bare class's name and changes its attention. Nor does transformers' spelling,
/// Lfm2, as a copy of its file is there to be changed.
struct AdoptedCode {
  const char* family;
  std::string_view owner;
  std::string_view classes;
};
constexpr std::array kAdoptedCode = {AdoptedCode{"phi3", "microsoft/", "modeling_phi3.Phi3For"},
                                     AdoptedCode{"lfm2", "LiquidAI/", "modeling_lfm2.LFM2For"},
                                     AdoptedCode{"nomic_bert", "nomic-ai/", "modeling_hf_nomic_bert.NomicBert"},
                                     AdoptedCode{"eurobert", "EuroBERT/", "modeling_eurobert.EuroBert"}};

/// `name` is "module.Class", or "owner/model--module.Class" for code that another model holds.
bool is_adopted(const ConfigFields& fields, std::string_view name) {
  const auto dashes = name.rfind("--");
  const bool is_local = dashes == std::string_view::npos;
  const auto own = is_local ? name : name.substr(dashes + 2);
  return std::ranges::any_of(kAdoptedCode, [&](const AdoptedCode& code) {
    return fields.is("model_type", code.family) && own.starts_with(code.classes) &&
           (is_local || name.starts_with(code.owner));
  });
}

}  // namespace

bool has_widenable_weights(const OrderedJson& config) {
  if (!config.contains("quantization_config") || !config["quantization_config"].is_object()) return false;
  const auto settings = ConfigFields(config).object("quantization_config");
  if (!settings.is("quant_method", "compressed-tensors")) {
    return std::ranges::any_of(std::array{"fp8", "fbgemm_fp8", "mxfp4"},
                               [&](const char* method) { return settings.is("quant_method", method); });
  }
  // A transform turns the activations as the model runs.
  if (!settings.object("transform_config").keys().empty()) return false;
  if (!settings.is("format", "mixed-precision")) return stores_bytes(settings);
  const auto groups = settings.object("config_groups");
  return std::ranges::all_of(groups.keys(), [&](const auto& group) { return stores_bytes(groups.object(group)); });
}

std::optional<std::string> own_model_class(const OrderedJson& config) {
  const ConfigFields fields(config);
  const auto classes = fields.object("auto_map");
  for (const auto& key : classes.keys()) {
    if (!key.starts_with("AutoModel")) continue;
    if (auto name = classes.text(key, ""); !name.empty() && !is_adopted(fields, name)) return name;
  }
  return std::nullopt;
}

}  // namespace tokengraft
