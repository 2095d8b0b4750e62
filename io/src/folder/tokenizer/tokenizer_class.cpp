#include "folder/tokenizer/tokenizer_class.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/tokenizer_files.h"

#include "folder/tokenizer/tokenizer_config.h"

namespace tokengraft {
namespace {

using Names = std::set<std::string>;

bool is_byte_level(const Checkpoint& checkpoint) {
  return checkpoint.text("tokenizer.json").value_or("").find("\"ByteLevel\"") != std::string::npos;
}

/// transformers' own list, less those that the tokenizer's content gives away.
bool is_mended_by_name(const std::string& name) {
  return std::ranges::any_of(
      std::array{"allenai/dolma2-tokenizer", "google/umt5-small", "salesforce/blip2-opt-", "salesforce/blip2-flan-t5-",
                 "salesforce/instructblip-flan-t5-", "stepfun-ai/step-3.7-"},
      [&](const char* start) { return lower_case(name).starts_with(start); });
}

}  // namespace

bool should_leave_class(const std::string& family, const TokenizerUpdate& update, const Checkpoint& checkpoint) {
  // These add nothing to the generic class but defaults. Others hold logic, such as MBart's language codes.
  static const Names plain = {"",      "GPT2", "Roberta",    "GPTNeoX", "Qwen2",  "Llama",
                              "Gemma", "T5",   "XLMRoberta", "Albert",  "Deberta"};
  const bool renames_sentinel =
      std::ranges::any_of(update.renames, [](const auto& item) { return item.first.starts_with("<extra_id_"); });
  if (!update.pipeline_changed && !renames_sentinel) return false;
  const auto config = checkpoint.config();
  const bool generic = family == "PreTrained" || family == "TokenizersBackend";
  const bool overridden = config.contains("model_type") && config["model_type"] == "qwen2";
  if (overridden || !(generic || plain.contains(family))) {
    warn(concat("transformers rebuilds the tokenizer of this model as ", overridden ? "Qwen2" : printable(family),
                "Tokenizer, and drops the steps that make the new tokens decode as they were typed. Load it with "
                "PreTrainedTokenizerFast.from_pretrained to keep them."));
  }
  return plain.contains(family);
}

void leave_class(OrderedJson& config, const std::string& family) {
  if (!family.empty()) {
    notify(concat(
        "tokenizer_class is now PreTrainedTokenizerFast, so that transformers runs tokenizer.json as it is written. ",
        family, "Tokenizer would put steps of its own in its place."));
  }
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config.emplace("model_input_names", family == "Deberta" ? std::vector{"input_ids", "attention_mask", "token_type_ids"}
                                                          : std::vector{"input_ids", "attention_mask"});
  if (family == "Llama" || family == "Gemma") config.emplace("padding_side", "left");
}

Checkpoint with_true_tokenizer_class(Checkpoint checkpoint) {
  if (!checkpoint.files.contains("tokenizer.json")) return checkpoint;
  // By its text first, as a damaged config is still copied.
  const auto text = checkpoint.text(kTokenizerConfigFile).value_or("");
  const bool is_wrong =
      (text.find("\"LlamaTokenizer") != std::string::npos && is_byte_level(checkpoint)) ||
      (is_mended_by_name(checkpoint.name) && text.find("PreTrainedTokenizerFast") == std::string::npos);
  if (!is_wrong || text.find("\"auto_map\"") != std::string::npos) return checkpoint;
  auto config = checkpoint.config(kTokenizerConfigFile);
  for (const auto& [role, token] : special_token_roles(checkpoint)) {
    // The class's defaults, such as Llama's <unk>, would be added as new tokens.
    if (checkpoint.text("tokenizer.json")->find(dump_json(token)) != std::string::npos)
      config.emplace(role + "_token", token);
  }
  leave_class(config, TokenizerConfig(checkpoint).family());
  checkpoint.set_config(config, kTokenizerConfigFile);
  return checkpoint;
}

OrderedJson stages_of_tokenizer_class(const Checkpoint& checkpoint) {
  const TokenizerConfig config(checkpoint);
  const auto& family = config.family();
  const bool prefixes = config.flag("add_prefix_space").value_or(true);
  if (family == "T5" || family == "XLMRoberta" || family == "Albert") {
    const OrderedJson metaspace = {{"type", "Metaspace"},
                                   {"replacement", "▁"},
                                   {"prepend_scheme", prefixes || family == "T5" ? "always" : "never"},
                                   {"split", true}};
    return {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {{{"type", "WhitespaceSplit"}}, metaspace}}}}};
  }
  // For the other model types that name Llama's class, transformers takes the generic one.
  if (family != "Llama" || checkpoint.config().value("model_type", OrderedJson("llama")) != "llama")
    return OrderedJson::object();
  const char* scheme = !prefixes ? "never" : config.flag("legacy").value_or(false) ? "always" : "first";
  return {
      {"normalizer", nullptr},
      {"pre_tokenizer", {{"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}}}};
}

}  // namespace tokengraft
