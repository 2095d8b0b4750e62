#include "tokengraft/io/model_files.h"

#include <algorithm>
#include <array>
#include <span>

#include <fnmatch.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"
#include "tokengraft/io/tokenizer_files.h"

#include "folder/card_files.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr std::array kWeights = {"model.safetensors",
                                 "model-*-of-*.safetensors",
                                 "model.safetensors-*-of-*.safetensors",
                                 "model.safetensors.index.json",
                                 "pytorch_model.bin",
                                 "pytorch_model-*-of-*.bin",
                                 "pytorch_model.bin.index.json"};

constexpr std::array kWeightCopies = {
    "*.h5",         "*.msgpack",  "*.ot",         "*.onnx", "*.onnx_data",        "*.gguf",
    "*.tflite",     "*.mlmodel",  "*.ckpt",       "*.nemo", "model*.safetensors", "pytorch_model*",
    "*.index.json", "openvino_*", "consolidated*"};

constexpr std::array kParts = {
    // Configs
    "config.json", "generation_config.json", "*processor_config.json", "feature_extractor_config.json",
    "audio_tokenizer_config.json", "quant*_config.json", "hf_quant_config.json", "open_clip_config.json",
    "tokengraft.json", "id_map.json",
    // Tokenizers
    "tokenizer.json", "tokenizer.[0-9]*.json", kTokenizerConfigFile, "special_tokens_map.json", "added_tokens.json",
    "*vocab.json", "vocab-*.json", "vocab.txt", "merges.txt", "dict.txt", "bpe.codes", "*.spm", "*.tiktoken",
    "*token*.model", "tokenizer.model.v*", "*piece*.model", "*spm*.model", "prophetnet.tokenizer", "tekken.json",
    "normalizer.json", "emoji.json", "byte_maps.json", "word_shape.json", "word_pronunciation.json",
    "chat_template.jinja", "chat_template.json",
    // sentence-transformers
    "modules.json", "sentence_*_config.json", "config_sentence_transformers.json", "router_config.json",
    // Heads that lie beside the weights
    "*_linear.pt", "*_head.safetensors", "*_head.pt", "mm_projector.bin", "spk_dict.pt"};

constexpr std::array kAdapterParts = {"adapter_config.json",    "adapter_model.safetensors",
                                      "adapter_model.bin",      "engram.safetensors",
                                      "tri_info.txt",           "backbone.json",
                                      "embeddings.pt",          "llopa_specials.pt",
                                      "tokengraft_adapter.json"};

constexpr std::array kCards = {"README*", "[Rr]ead[Mm]e.md", "MODEL_CARD*"};

constexpr std::array kLicences = {"LICEN[SC]E*", "[Ll]icen[sc]e*", "*LICEN[SC]E", "*LICEN[SC]E.*", "NOTICE*",
                                  "Notice*",     "COPYING*",       "USE_POLICY*", "CITATION*",     ".gitattributes"};

/// transformers' own names for a model's code.
constexpr std::array kCode = {"modeling_*.py", "configuration_*.py", "tokenization_*.py", "*processing_*.py",
                              "feature_extraction_*.py"};

/// What such code may read beside it.
constexpr std::array kCodeData = {"*.model", "*.json", "*.txt", "*.ttf", "*.npy", "*.npz", "*.pt", "*.safetensors"};

constexpr std::array kPictures = {"*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.webp"};
constexpr const char* kTemplates = "additional_chat_templates";

bool matches(const std::string& name, std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns,
                             [&](const char* pattern) { return ::fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0; });
}

bool is_quoted_in(const std::string& text, const std::string& before, const std::string& word,
                  const std::string& after) {
  return std::ranges::any_of(std::array{'"', '\''}, [&](char quote) {
    return text.find(concat(before.empty() ? std::string(1, quote) : before, word,
                            after.empty() ? std::string(1, quote) : after)) != std::string::npos;
  });
}

/// A damaged file names nothing. Whatever reads it for its content reports the damage.
Json lenient_json(const std::string& text) {
  require_shallow_json(text, "A config");
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

}  // namespace

bool describes_model(const std::string& file) { return matches(file, kCards) || matches(lower_case(file), kPictures); }

bool is_licence_file(const std::string& file) { return !fs::path(file).has_parent_path() && matches(file, kLicences); }

ModelFiles::ModelFiles(const fs::path& folder) : folder_(folder), card_text_(text("README.md")) {
  for (const auto& stage : lenient_json(text("modules.json"))) {
    if (!stage.contains("path") || !stage["path"].is_string()) continue;
    const auto path = fs::path(stage["path"].get<std::string>()).lexically_normal();
    if (!path.empty() && path.is_relative() && !path.string().starts_with('.')) stages_.insert(path.begin()->string());
  }
  const auto router = lenient_json(text("router_config.json"));
  if (router.contains("types")) {
    for (const auto& stage : router["types"].items()) stages_.insert(stage.key());
  }
  for (const char* name : {"model.safetensors.index.json", "pytorch_model.bin.index.json"}) {
    const auto index = lenient_json(text(name));
    if (!index.contains("weight_map")) continue;
    for (const auto& shard : index["weight_map"]) {
      if (shard.is_string()) shards_.insert(shard.get<std::string>());
    }
  }
  find_code();
}

std::string ModelFiles::text(const std::string& file) const {
  return fs::is_regular_file(folder_ / file) ? read_text(folder_ / file) : "";
}

void ModelFiles::find_code() {
  if (!fs::is_directory(folder_)) return;
  std::set<std::string> others;
  for (const auto& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() == ".py" && !entry.path().filename().string().starts_with('.'))
      others.insert(entry.path().filename());
  }
  if (others.empty()) return;
  std::string configs;
  for (const char* file : {"config.json", kTokenizerConfigFile, "preprocessor_config.json", "processor_config.json",
                           "video_preprocessor_config.json", "modules.json"})
    configs += text(file);
  const auto take_if_used = [&](const std::string& file) {
    const std::string module = fs::path(file).stem();
    // A config names "module.Class", or "owner/name--module.Class". Code imports from ".module".
    const bool used =
        matches(file, kCode) || is_quoted_in(configs, "", module, ".") || is_quoted_in(configs, "--", module, ".") ||
        std::ranges::any_of(std::array{"from .", "from . import ", "import ."}, [&](const char* words) {
          return is_quoted_in(code_text_, words, module, " ") || is_quoted_in(code_text_, words, module, "\n");
        });
    if (used && code_.insert(file).second) code_text_ += text(file);
    return used;
  };
  while (std::erase_if(others, take_if_used) > 0) {
  }
}

bool ModelFiles::is_merged_adapter(const std::string& subfolder) const {
  const auto has = [&](const char* name) { return fs::exists(folder_ / subfolder / name); };
  // One that `train` wrote is a run of the user's.
  return (subfolder == kOwnAdapterFolder || subfolder == kLeftLoraFolder) && !has("metrics.jsonl") &&
         !has("training_state.safetensors");
}

bool ModelFiles::reaches_into(const std::string& subfolder) const {
  const auto top = fs::path(subfolder).begin()->string();
  return stages_.contains(top) || top == kTemplates || is_merged_adapter(top) ||
         (!top.starts_with('.') && card_text_.find(subfolder + '/') != std::string::npos) ||
         std::ranges::any_of(shards_, [&](const std::string& shard) { return shard.starts_with(subfolder + '/'); });
}

FileRole ModelFiles::role_of(const std::string& file) const {
  const fs::path path(file);
  const std::string name = path.filename();
  const std::string top = path.has_parent_path() ? path.begin()->string() : "";
  if (shards_.contains(file) || (top.empty() && matches(name, kWeights))) return FileRole::weights;
  if (matches(lower_case(name), kPictures) && card_text_.find(file) != std::string::npos) return FileRole::card;
  if (top == kTemplates) return path.extension() == ".jinja" ? FileRole::part : FileRole::foreign;
  if (!top.empty() && !stages_.contains(top) && !is_merged_adapter(top)) return FileRole::foreign;
  if (matches(name, kParts) || matches(name, kAdapterParts)) return FileRole::part;
  if (matches(name, kCards) || matches(name, kLicences)) return FileRole::card;
  if (!top.empty()) return stages_.contains(top) && matches(name, kWeights) ? FileRole::part : FileRole::foreign;
  if (code_.contains(file) || (matches(name, kCodeData) && is_quoted_in(code_text_, "", name, "")))
    return FileRole::code;
  return matches(name, kWeightCopies) ? FileRole::weights_copy : FileRole::foreign;
}

bool ModelFiles::holds_model() const {
  const auto has = [&](const char* name) { return fs::exists(folder_ / name); };
  return !shards_.empty() || std::ranges::any_of(kWeights, has) || has("adapter_config.json") || has("tri_info.txt") ||
         has("engram.safetensors") || text("config.json").find("\"model_type\"") != std::string::npos;
}

std::vector<std::string> ModelFiles::top_patterns() {
  std::vector<std::string> patterns = {"*.py", "*.model"};
  std::ranges::copy_if(kAdapterParts, std::back_inserter(patterns),
                       [](std::string_view file) { return !file.starts_with("adapter_model."); });
  patterns.insert(patterns.end(), kParts.begin(), kParts.end());
  patterns.insert(patterns.end(), kCards.begin(), kCards.end());
  patterns.insert(patterns.end(), kLicences.begin(), kLicences.end());
  return patterns;
}

std::vector<std::string> ModelFiles::subfolder_patterns() const {
  std::vector<std::string> patterns = {concat(kTemplates, "/*.jinja"), concat(kOwnAdapterFolder, "/*")};
  for (const auto& stage : stages_) patterns.push_back(stage + "/*");
  return patterns;
}

}  // namespace tokengraft
