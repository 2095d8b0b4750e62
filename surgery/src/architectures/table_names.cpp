#include "architectures/table_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <string_view>

namespace tokengraft {
namespace {

using enum TableRole;

struct Name {
  std::string_view ending;  ///< Whole dotted parts.
  TableRole role;
  bool generic = false;  ///< Layers use this name for other things, so it counts only outside them.
  std::int64_t axis = 0;
};

/// Modules whose `weight` is a table and whose `bias`, in a head, is one too. The first match decides.
constexpr auto kModules = std::to_array<Name>({
    {"shared", input, true},
    {"embed_tokens", input},
    {"word_embeddings", input},
    {"word_embedding", input},
    {"wte", input},
    {"embed_in", input},
    {"tok_embeddings", input},
    {"tokens_embed", input},
    {"token_embedding", input},
    {"token_embeddings", input},
    {"input_embedding", input},
    {"token_embd", input},
    {"embeddings", input, true},
    {"embedding", input, true},
    {"embed", input, true},
    {"w", input, true},

    {"lm_head", head},
    {"embed_out", head},
    {"generator_lm_head", head},
    {"vocab_projector", head},
    {"lm_loss", head},
    {"shared_head.head", head},
    {"shared_head_head", head},
    {"unembed", head},
    {"lm_head.out_proj", head},
    {"pred_layer.proj", head},
    {"log_softmax.mlp.layer0", head},
    {"decoder", head, true},
    {"output_projection", head, true},
    {"proj_out", head, true},
    {"output_layer", head, true},
    {"output", head, true},
    {"head", head, true},
    // Heads that hold only the bias, beside a tied weight.
    {"predictions", head},
    {"embedding_decoder", head},
    {"mlm_head", head},
    {"mmm_text_head", head},

    {"embed_tokens_per_layer", other},       // Gemma 3n and 4
    {"per_layer_token_embd", other},         // The same in a GGUF file
    {"ffn_gate_tid2eid", other},             // See gate.tid2eid below.
    {"value_embeddings", other},             // NeoMME
    {"predictions.dense", other, false, 1},  // MobileBERT keeps part of its head transposed.
});

constexpr auto kTensors = std::to_array<Name>({
    {"final_logits_bias", bias, false, 1},      // BART and its kin
    {"word_embeddings.weight_integer", other},  // I-BERT
    {"gate.tid2eid", other},                    // DeepSeek V4 routes tokens to experts by id.
    {"cid_map", compressed_ids},
});

const Name* match(std::span<const Name> names, const std::string& name) {
  const auto found = std::ranges::find_if(names, [&](const Name& known) {
    return ('.' + name).ends_with('.' + std::string(known.ending)) && !(known.generic && is_in_layer(name));
  });
  return found == names.end() ? nullptr : &*found;
}

}  // namespace

bool is_in_layer(const std::string& name) {
  // A leading number is a stage of sentence-transformers, not a layer.
  return std::ranges::adjacent_find(
             name, [](char dot, unsigned char next) { return dot == '.' && std::isdigit(next) != 0; }) != name.end();
}

std::optional<KnownName> look_up_table_name(const std::string& name) {
  // model2vec's table, and its weight for each token.
  if (name == "embeddings" || name == "weights")
    return KnownName{name == "embeddings" ? input : bias, 0, std::ssize(kModules)};
  if (const auto* known = match(kTensors, name)) return KnownName{known->role, known->axis, std::ssize(kModules)};
  const auto dot = name.rfind('.');
  const auto* known = dot == std::string::npos ? nullptr : match(kModules, name.substr(0, dot));
  if (known == nullptr) return std::nullopt;
  const auto rank = static_cast<int>(known - kModules.data());
  if (name.ends_with(".weight")) return KnownName{known->role, known->axis, rank};
  if (name.ends_with(".bias") && known->role == head) return KnownName{bias, 0, rank};
  return std::nullopt;
}

bool is_quantised_table_part(const std::string& name) {
  return std::ranges::any_of(std::array{".qweight", ".qzeros", ".scales", ".SCB", ".weight_scale", ".weight_packed",
                                        ".weight.absmax", ".weight._data", ".W_q"},
                             [&](const char* part) {
                               const auto at = name.rfind(part);
                               return at != std::string::npos && match(kModules, name.substr(0, at)) != nullptr;
                             });
}

}  // namespace tokengraft
