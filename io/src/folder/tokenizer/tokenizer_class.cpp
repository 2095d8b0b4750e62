#include "folder/tokenizer/tokenizer_class.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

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

OrderedJson model_inputs(const std::string& family, const Checkpoint& checkpoint) {
  if (family == "FNet") return OrderedJson::array({"input_ids", "token_type_ids"});
  if (family == "Deberta") return {"input_ids", "attention_mask", "token_type_ids"};
  if (family == "Bert" && checkpoint.config().value("model_type", OrderedJson()) != "distilbert")
    return {"input_ids", "token_type_ids", "attention_mask"};
  return OrderedJson::array({"input_ids", "attention_mask"});
}

OrderedJson deberta_stages(const TokenizerConfig& config) {
  auto steps = OrderedJson::array();
  if (config.flag("do_lower_case") == true) steps.push_back(OrderedJson{{"type", "Lowercase"}});
  steps.push_back(replace_step("Regex", R"(\s{2,}|[\n\r\t])", " "));
  steps.push_back(OrderedJson{{"type", "NFC"}});
  steps.push_back({{"type", "Strip"}, {"strip_left", false}, {"strip_right", true}});
  auto splitter = metaspace_step(config.flag("add_prefix_space") != false ? "always" : "first", true);
  if (config.flag("split_by_punct") == true) {
    splitter = {{"type", "Sequence"},
                {"pretokenizers", {{{"type", "Punctuation"}, {"behavior", "Isolated"}}, splitter}}};
  }
  return {{"normalizer", {{"type", "Sequence"}, {"normalizers", steps}}}, {"pre_tokenizer", splitter}};
}

}  // namespace

bool should_leave_class(const TokenizerConfig& config, const TokenizerUpdate& update) {
  const bool renames_sentinel =
      std::ranges::any_of(update.renames, [](const auto& item) { return item.first.starts_with("<extra_id_"); });
  return (update.pipeline_changed || renames_sentinel) && config.kind() == ClassKind::plain;
}

std::string binding_tokenizer_class(const Checkpoint& checkpoint) {
  const TokenizerConfig config(checkpoint);
  const auto& family = config.family();
  if (config.kind() == ClassKind::plain || family == "PreTrained" || family == "TokenizersBackend") return "";
  // A class that comes with the model runs tokenizer.json.
  return checkpoint.config(kTokenizerConfigFile).contains("auto_map") ? "" : family + "Tokenizer";
}

bool fits_qwen2_class(const TokenizerSpec& spec) {
  const auto& model = spec.pipeline["model"];
  const auto normalizer = steps_of(spec, "normalizer");
  const auto decoder = steps_of(spec, "decoder");
  auto splitters = steps_of(spec, "pre_tokenizer");
  const OrderedJson::json_pointer regex("/pattern/Regex");
  return model["type"] == "BPE" && model.value("ignore_merges", OrderedJson()) != true && normalizer.size() == 1 &&
         normalizer[0]["type"] == "NFC" && decoder.size() == 1 && decoder[0]["type"] == "ByteLevel" &&
         splitters.size() == 2 && splitters[0].contains(regex) && splitters[0][regex] == std::string(kQwenPattern) &&
         splitters[1]["use_regex"] == false && splitters[1]["add_prefix_space"] == false;
}

void leave_class(OrderedJson& config, const Checkpoint& checkpoint) {
  const auto family = TokenizerConfig(checkpoint).family();
  if (!family.empty()) {
    notify(concat(
        "tokenizer_class is now PreTrainedTokenizerFast, so that transformers runs tokenizer.json as it is written. ",
        family, "Tokenizer would put steps of its own in its place."));
  }
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config.emplace("model_input_names", model_inputs(family, checkpoint));
  if (family == "Llama" || family == "Gemma" || family == "Cohere" || family == "XLNet")
    config.emplace("padding_side", "left");
  // A qwen2 model had Qwen2Tokenizer's defaults, whichever class it named.
  if (checkpoint.config().value("model_type", OrderedJson()) != "qwen2" ||
      checkpoint.text("tokenizer.json").value_or("").find("\"<|endoftext|>\"") == std::string::npos)
    return;
  for (const char* role : {"eos_token", "pad_token", "unk_token"}) config.emplace(role, "<|endoftext|>");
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
  leave_class(config, checkpoint);
  checkpoint.set_config(config, kTokenizerConfigFile);
  return checkpoint;
}

OrderedJson bert_normalizer(const TokenizerConfig& config) {
  const auto strip_accents = config.flag("strip_accents");
  return {{"type", "BertNormalizer"},
          {"clean_text", true},
          {"handle_chinese_chars", config.flag("tokenize_chinese_chars").value_or(true)},
          {"strip_accents", strip_accents ? OrderedJson(*strip_accents) : OrderedJson()},
          {"lowercase", config.flag("do_lower_case").value_or(true)}};
}

OrderedJson stages_of_tokenizer_class(const Checkpoint& checkpoint) {
  const TokenizerConfig config(checkpoint);
  const auto& family = config.family();
  const bool prefixes = config.flag("add_prefix_space").value_or(true);
  if (family == "T5" || family == "XLMRoberta" || family == "Albert") {
    const auto metaspace = metaspace_step(prefixes || family == "T5" ? "always" : "never", true);
    return {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {{{"type", "WhitespaceSplit"}}, metaspace}}}}};
  }
  if (family == "Deberta" && !is_byte_level(checkpoint)) return deberta_stages(config);
  if (family == "Bert" || family == "MPNet") return {{"normalizer", bert_normalizer(config)}};
  if (family == "CodeLlama")
    return {{"normalizer", nullptr}, {"pre_tokenizer", metaspace_step(prefixes ? "first" : "never", false)}};
  // For the other model types that name Llama's class, transformers takes the generic one.
  if (family != "Llama" || checkpoint.config().value("model_type", OrderedJson("llama")) != "llama")
    return OrderedJson::object();
  const char* scheme = !prefixes ? "never" : config.flag("legacy").value_or(false) ? "always" : "first";
  return {{"normalizer", nullptr}, {"pre_tokenizer", metaspace_step(scheme, false)}};
}

}  // namespace tokengraft
