#include "merge/tied_head.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {
namespace {

/// Model types, each between spaces, whose head is neither lm_head nor known by its bias.
/// tests/stress/test_tied_merges.py holds this against every tied architecture of transformers.
constexpr auto kHeadModules = std::to_array<std::pair<std::string_view, std::string_view>>({
    {" bert-generation ", "lm_head.decoder"},
    {" biogpt trocr ", "output_projection"},
    {" canary cohere_asr moonshine moonshine_streaming whisper ", "proj_out"},
    {" fsmt ", "model.decoder.output_projection"},
    {" git ", "output"},
    {" gpt_neox gpt_neox_japanese ", "embed_out"},
    {" kosmos-2 kosmos-2.5 ", "text_model.lm_head"},
    {" modernbert modernbert-decoder ", "decoder"},
    {" neomme ", "unembedding_projection"},
    {" rwkv ", "head"},
    {" speecht5 ", "text_decoder_postnet.lm_head"},
    {" t5gemma t5gemma2 ", "lm_head.out_proj"},
});

bool has_no_head(const OrderedJson& architecture) {
  const auto name = architecture.is_string() ? architecture.get<std::string>() : "";
  return name.ends_with("Classification") || name.ends_with("QuestionAnswering") || name.ends_with("MultipleChoice") ||
         (name.ends_with("Model") && !name.ends_with("LMHeadModel") && !name.ends_with("HeadsModel"));
}

}  // namespace

std::string tied_head_name(const Checkpoint& base) {
  const auto type = base.config().value("model_type", OrderedJson());
  for (const auto& [types, module] : kHeadModules) {
    if (type.is_string() && types.find(concat(' ', type.get<std::string>(), ' ')) != std::string_view::npos)
      return concat(module, ".weight");
  }
  for (const auto& table : find_tables(base).all) {
    if (table.role != TableRole::bias || !table.name.ends_with(".bias")) continue;
    // BERT's and RoBERTa's heads keep the bias beside the layer that it belongs to.
    const auto module = table.name.substr(0, table.name.rfind('.'));
    const bool is_parent = module.ends_with("predictions") ||
                           (module.ends_with("lm_head") && base.tensors.contains(module + ".dense.weight"));
    return module + (is_parent ? ".decoder.weight" : ".weight");
  }
  return "lm_head.weight";
}

bool is_headless(const Checkpoint& base, const BaseTables& names, const StoredWeights& stored) {
  if (names.head_is_stored || !stored.head_module.empty() || stored.for_language_model) return false;
  const auto architectures = base.config().value("architectures", OrderedJson());
  return !architectures.empty() && std::ranges::all_of(architectures, has_no_head) &&
         find_tables(base).find(TableRole::bias) == nullptr;
}

}  // namespace tokengraft
