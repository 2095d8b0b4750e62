#include "config/known_own_code.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

struct KnownOwnCode {
  std::string_view classes;  ///< How their names begin.
  const char* model;
  const char* instead;
};

constexpr const char* kOtherGte = "The GTE models that are a plain BERT or ModernBERT run, such as thenlper/gte-base.";
constexpr const char* kOtherJina = "Of Jina's models, jinaai/jina-embeddings-v3-hf runs.";

constexpr auto kKnownOwnCode = std::to_array<KnownOwnCode>({
    {"NewModel", "GTE v1.5 or mGTE", kOtherGte},
    {"NewFor", "GTE v1.5 or mGTE", kOtherGte},
    {"GteModel", "GTE v1.5 or mGTE", kOtherGte},
    {"GteFor", "GTE v1.5 or mGTE", kOtherGte},
    {"JinaBert", "Jina v2", kOtherJina},
    {"XLMRobertaLoRA", "Jina v3 in its original form", kOtherJina},
    {"JinaEmbeddingsV4", "Jina v4", kOtherJina},
    {"JinaEmbeddingsV5", "Jina v5", kOtherJina},
    {"JinaCLIP", "Jina CLIP", kOtherJina},
});

}  // namespace

void refuse_known_own_code(const OrderedJson& config) {
  for (const char* key : {"auto_map", "architectures"}) {
    if (!config.contains(key)) continue;
    for (const auto& entry : config[key]) {
      const auto name = entry.is_string() ? entry.get<std::string>() : "";
      const auto own = name.substr(name.rfind('.') + 1);
      const auto known =
          std::ranges::find_if(kKnownOwnCode, [&](const KnownOwnCode& code) { return own.starts_with(code.classes); });
      if (known == kKnownOwnCode.end()) continue;
      fail(ErrorKind::unsupported, "This model is ", known->model, ", as its class ", in_quotes(own),
           " shows. That needs code of its own, which tokengraft cannot run. ", known->instead);
    }
  }
}

}  // namespace tokengraft
