#include "folder/tokenizer/sentencepiece_spec.h"

#include <algorithm>
#include <unordered_set>

#include "tokengraft/core/base64.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"

#include "folder/tokenizer/tokenizer_class.h"

namespace tokengraft {
namespace {

using Kind = SentencePieceModel::Kind;
using Pieces = std::vector<SentencePieceModel::Piece>;

OrderedJson step(const char* type) { return {{"type", type}}; }
/// SentencePiece joins whichever neighbours make the best piece, so every cut of a piece into two is a merge.
void derive_merges(TokenizerSpec& spec) {
  std::unordered_set<std::string_view> pieces;
  for (const auto& entry : spec.vocab) pieces.insert(entry.text);
  for (const auto& entry : spec.vocab) {
    const std::string_view text = entry.text;
    for (auto cut = text.empty() ? 0 : first_character(text).size; cut < text.size();
         cut += first_character(text.substr(cut)).size) {
      if (pieces.contains(text.substr(0, cut)) && pieces.contains(text.substr(cut)))
        spec.merges.emplace_back(text.substr(0, cut), text.substr(cut));
    }
  }
}

/// Some classes put pieces of their own around the model's.
void renumber(Pieces& pieces, const std::string& family, const Checkpoint& checkpoint, const TokenizerConfig& config) {
  if (family == "T5") {
    const auto count = checkpoint.config(kTokenizerConfigFile).value("extra_ids", OrderedJson(100));
    if (!count.is_number_integer() || count < 0 || count > kMaxTokenIds)
      fail(ErrorKind::damaged, "tokenizer_config.json has no count as its extra_ids.");
    for (auto n = count.get<std::int64_t>(); n-- > 0;)
      pieces.push_back({concat("<extra_id_", n, '>'), 0, Kind::control});
  }
  if (family != "XLMRoberta") return;
  auto roles = config.roles();
  const auto named = checkpoint.config(kTokenizerConfigFile).value("tokenizer_class", OrderedJson());
  const bool is_camembert = named.is_string() ? named.get<std::string>().starts_with("Camembert")
                                              : checkpoint.config()["model_type"] == "camembert";
  pieces.erase(pieces.begin(), pieces.begin() + std::min<std::ptrdiff_t>(is_camembert ? 1 : 3, std::ssize(pieces)));
  if (is_camembert) pieces.insert(pieces.begin(), {"<unk>NOTUSED", -100});
  pieces.insert(pieces.begin(), {{is_camembert ? "<s>NOTUSED" : roles["bos"]},
                                 {roles["pad"]},
                                 {is_camembert ? "</s>NOTUSED" : roles["eos"]},
                                 {roles["unk"], 0, Kind::unknown}});
  pieces.push_back({roles["mask"]});
}

void set_unigram_stages(TokenizerSpec& spec, const SentencePieceModel& model, const Checkpoint& checkpoint,
                        const TokenizerConfig& config) {
  auto steps = OrderedJson::array();
  const auto& family = config.family();
  if (family == "Albert")
    steps.insert(steps.end(), {replace_step("String", "``", "\""), replace_step("String", "''", "\"")});
  if (family == "Albert" && config.flag("keep_accents") != true)
    steps.insert(steps.end(), {step("NFKD"), step("StripAccents")});
  if (family == "Albert" && config.flag("do_lower_case") != false) steps.push_back(step("Lowercase"));
  spec.pipeline.update(stages_of_tokenizer_class(checkpoint));
  if (family != "Deberta" && !model.character_map.empty()) steps.push_back(character_map_step(model.character_map));
  if (!steps.empty()) set_steps(spec, "normalizer", steps);
  spec.pipeline["decoder"] = metaspace_step("always", true);
}

void set_llama_stages(TokenizerSpec& spec, const SentencePieceModel& model, const Checkpoint& checkpoint,
                      const TokenizerConfig& config) {
  const auto stages = stages_of_tokenizer_class(checkpoint);
  auto decoders = OrderedJson::array({replace_step("String", "▁", " "), step("ByteFallback"), step("Fuse")});
  if (!stages.empty() && config.flag("add_prefix_space") != false)
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  set_steps(spec, "decoder", decoders);
  if (!stages.empty()) return spec.pipeline.update(stages);
  // Neither Gemma's class nor the generic one puts a space before a text.
  auto steps = OrderedJson::array({replace_step("String", " ", "▁")});
  if (config.family() != "Gemma" && !model.character_map.empty())
    steps.insert(steps.begin(), character_map_step(model.character_map));
  set_steps(spec, "normalizer", steps);
}

}  // namespace

OrderedJson character_map_step(std::string_view character_map) {
  return {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(character_map)}};
}

std::optional<TokenizerSpec> spec_of_sentencepiece(SentencePieceModel model, const Checkpoint& checkpoint,
                                                   const TokenizerConfig& config) {
  const auto& family = config.family();
  const bool is_unigram_class = family == "T5" || family == "XLMRoberta" || family == "Albert" || family == "Deberta";
  const bool is_bpe_class = family == "Llama" || family == "Gemma";
  if (!is_unigram_class && !is_bpe_class && !family.empty() && family != "PreTrained" && family != "TokenizersBackend")
    return std::nullopt;
  if (model.pieces.empty() || (model.algorithm != 1 && model.algorithm != 2))
    fail(ErrorKind::unsupported, "The SentencePiece model of ", checkpoint.name,
         " is neither BPE nor Unigram, or has no pieces.");
  renumber(model.pieces, family, checkpoint, config);

  TokenizerSpec spec;
  spec.pipeline = pipeline_around(nullptr);
  for (const auto& piece : model.pieces) {
    const auto id = std::ssize(spec.vocab);
    spec.vocab.push_back({piece.text, id, piece.score});
    if (piece.kind == Kind::control || piece.kind == Kind::user_defined)
      spec.added_tokens.push_back({.id = id, .content = piece.text, .special = piece.kind == Kind::control});
  }
  const auto unknown = std::ranges::find(model.pieces, Kind::unknown, &SentencePieceModel::Piece::kind);
  const bool has_unknown = unknown != model.pieces.end();
  if (is_bpe_class || (!is_unigram_class && model.algorithm == 2)) {
    spec.pipeline["model"] = {
        {"type", "BPE"},
        {"unk_token", has_unknown && family != "Llama" ? OrderedJson(unknown->text) : OrderedJson()},
        {"fuse_unk", true},
        {"byte_fallback", is_bpe_class || model.byte_fallback}};
    derive_merges(spec);
  } else {
    spec.pipeline["model"] = {{"type", "Unigram"},
                              {"unk_id", has_unknown ? OrderedJson(unknown - model.pieces.begin()) : OrderedJson()},
                              {"byte_fallback", !is_unigram_class && model.byte_fallback}};
  }
  is_unigram_class ? set_unigram_stages(spec, model, checkpoint, config)
                   : set_llama_stages(spec, model, checkpoint, config);
  config.add_tokens_to(spec);
  std::ranges::stable_sort(spec.added_tokens, {}, &AddedToken::id);
  return spec;
}

}  // namespace tokengraft
