#include <algorithm>
#include <array>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/io/safetensors.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "sentences/pipeline_files.h"

namespace tokengraft {
namespace {

using Stage = std::function<at::Tensor(const at::Tensor&)>;

/// An entry of modules.json.
struct ListedStage {
  std::string type;  ///< As it is written.
  std::string kind;  ///< Its class, whichever release's package holds that. Empty for a class of other code.
  std::filesystem::path folder;

  [[nodiscard]] std::string config_file() const { return folder / "config.json"; }

  [[noreturn]] void refuse(const char* why = "") const {
    fail(ErrorKind::unsupported, "The model's pipeline has the stage ", in_quotes(type), why,
         ". Supported: Transformer and Pooling, or StaticEmbedding; then Dense, LayerNorm, Dropout and Normalize.");
  }
};

std::string stage_kind(const std::string& type, const Checkpoint& checkpoint) {
  if (type.starts_with("sentence_transformers.")) return type.substr(type.rfind('.') + 1);
  // Jina v3's own first stage only hands a task to the model, and transformers' class takes none.
  const bool is_jinas = type == "custom_st.Transformer" && checkpoint.config()["model_type"] == "jina_embeddings_v3";
  return is_jinas ? "Transformer" : "";
}

std::vector<ListedStage> listed_stages(const Checkpoint& checkpoint) {
  std::vector<ListedStage> stages;
  for (const auto& entry : parse_json(checkpoint.text(kModulesFile).value_or("[]"), kModulesFile)) {
    if (!entry.is_object() || !entry.value("type", Json()).is_string() || !entry.value("path", Json("")).is_string())
      fail(ErrorKind::damaged, kModulesFile, " must list stages, each with a type and a path.");
    const std::string type = entry["type"];
    const auto folder = std::filesystem::path(entry.value("path", "")).lexically_normal();
    if (folder.is_absolute() || folder.string().starts_with(".."))
      fail(ErrorKind::damaged, kModulesFile, " has the path ", in_quotes(folder.string()),
           ", which leaves the model's folder.");
    stages.push_back({type, stage_kind(type, checkpoint), folder == "." ? "" : folder});
  }
  return stages;
}

/// Refuses a setting that is neither among `known` nor without effect.
void require_known(const Checkpoint& checkpoint, const std::string& file, const std::set<std::string>& known) {
  static const Json neutral = {{"transformer_task", {"feature-extraction"}},
                               {"module_input_name", {"sentence_embedding"}},
                               {"module_output_name", {"sentence_embedding", "token_embeddings"}}};
  const auto config = checkpoint.config(file);
  for (const auto& item : config.items()) {
    const Json value(item.value());
    const auto harmless = neutral.value(item.key(), Json::array({false}));
    if (known.contains(item.key()) || value.empty() || std::ranges::count(harmless, value) > 0) continue;
    refuse_setting(file, item.key(), value.dump());
  }
}

/// Refuses a first stage that does not give a text's last states. What it does with images or sound plays no part.
void require_plain_first_stage(const Checkpoint& checkpoint) {
  const auto file = first_stage_file(checkpoint);
  require_known(checkpoint, file,
                {"max_seq_length", "do_lower_case", "unpad_inputs", "modality_config", "processing_kwargs"});
  const auto all = first_stage_object(checkpoint, "/modality_config");
  const auto used =
      first_stage_object(checkpoint, all.contains("message") ? "/modality_config/message" : "/modality_config/text");
  if (!all.empty() && (used.value("method", OrderedJson()) != "forward" ||
                       used.value("method_output_name", OrderedJson()) != "last_hidden_state"))
    refuse_setting(file, "modality_config", all.dump());
  for (const std::string part : {"common", "text"}) {
    if (const auto given = first_stage_object(checkpoint, "/processing_kwargs/" + part); !given.empty())
      refuse_setting(file, "processing_kwargs." + part, given.dump());
  }
}

/// In the order of Pooling.
constexpr std::array kSwitches = {"cls_token",           "max_tokens", "mean_tokens", "mean_sqrt_len_tokens",
                                  "weightedmean_tokens", "lasttoken"};

std::vector<Pooling> pooling_of(const Checkpoint& checkpoint, const std::string& file) {
  if (!checkpoint.files.contains(file))
    fail(ErrorKind::not_found, "The model lacks ", in_quotes(file), ", which says how it pools.");
  std::vector<Pooling> modes;
  const auto named = checkpoint.config(file).value("pooling_mode", OrderedJson());
  for (const auto& name : named)
    modes.push_back(parse_pooling(name.is_string() ? name.get<std::string>() : name.dump()));
  for (std::size_t i = 0; named.empty() && i < kSwitches.size(); ++i) {
    if (setting_in<bool>(checkpoint, file, concat("pooling_mode_", kSwitches[i])) == true)
      modes.push_back(static_cast<Pooling>(i));
  }
  return modes.empty() ? std::vector{Pooling::mean} : modes;
}

Stage activation_of(const std::string& name, const std::string& file) {
  static const std::map<std::string, Stage> known = {{"Identity", [](const at::Tensor& x) { return x; }},
                                                     {"Tanh", [](const at::Tensor& x) { return x.tanh(); }},
                                                     {"ReLU", [](const at::Tensor& x) { return x.relu(); }},
                                                     {"Sigmoid", [](const at::Tensor& x) { return x.sigmoid(); }},
                                                     {"GELU", [](const at::Tensor& x) { return at::gelu(x); }},
                                                     {"SiLU", [](const at::Tensor& x) { return at::silu(x); }}};
  const auto found = known.find(name.substr(name.rfind('.') + 1));
  if (name.starts_with("torch.nn.") && found != known.end()) return found->second;
  fail(ErrorKind::unsupported, printable(file), " has the activation ", in_quotes(name),
       ". Supported: torch.nn's Identity, Tanh, ReLU, Sigmoid, GELU and SiLU.");
}

constexpr const char* kStageWeightsFile = "model.safetensors";

/// The stages of a GGUF file have no folders on the disk.
Checkpoint weights_of(const Checkpoint& checkpoint, const ListedStage& stage) {
  const auto folder = checkpoint.path / stage.folder;
  const auto held = checkpoint.files.find(stage.folder / kStageWeightsFile);
  if (held == checkpoint.files.end() || std::filesystem::is_directory(folder)) return Checkpoint::open(folder);
  return {.tensors = open_safetensors(held->second, folder).tensors};
}

/// A stage with a weight, whose last axis is as long as a vector, and perhaps a bias.
Stage weighted_stage(const Checkpoint& checkpoint, const ListedStage& stage) {
  const bool dense = stage.kind == "Dense";
  const auto file = stage.config_file();
  require_known(checkpoint, file, {"in_features", "out_features", "bias", "activation_function", "dimension"});
  const auto stored = weights_of(checkpoint, stage);
  const auto read = [&](const char* part) {
    return stored.tensor(concat(dense ? "linear." : "norm.", part)).to(DType::F32).load();
  };
  const auto weight = read("weight");
  if (weight.dim() != (dense ? 2 : 1)) stage.refuse(", whose weight has the wrong shape");
  const auto bias = setting_in<bool>(checkpoint, file, "bias") == false ? at::zeros({weight.size(0)}) : read("bias");
  if (bias.sizes() != at::IntArrayRef{weight.size(0)}) stage.refuse(", whose bias has the wrong shape");
  const auto activation =
      activation_of(setting_in<std::string>(checkpoint, file, "activation_function").value_or("torch.nn.Tanh"), file);
  return [=](const at::Tensor& x) {
    if (x.size(1) != weight.size(-1))
      fail(ErrorKind::mismatch, "The stage ", in_quotes(stage.folder.string()), " takes ", weight.size(-1),
           " numbers, but is given ", x.size(1), ".");
    const auto w = weight.to(x.options());
    const auto b = bias.to(x.options());
    return dense ? activation(at::linear(x, w, b)) : at::layer_norm(x, x.size(1), w, b);
  };
}

/// The prompt's tokens, with any special ones before them.
std::int64_t prompt_length(const SentenceTokenizer& tokenizer) {
  if (tokenizer.prompt().empty()) return 0;
  const auto ids = tokenizer.tokenizer().encode(tokenizer.prompt());
  return std::ssize(ids) - (!ids.empty() && tokenizer.tokenizer().is_special(ids.back()) ? 1 : 0);
}

/// Reads the stages up to the pooling, and returns how many they are.
std::size_t read_start(const Checkpoint& checkpoint, const std::vector<ListedStage>& stages,
                       const SentenceTokenizer* tokenizer, SentenceHead& head) {
  if (stages.empty()) return 0;
  const bool is_static = stages[0].kind == "StaticEmbedding";
  if (!is_static && stages[0].kind != "Transformer") stages[0].refuse();
  if (!stages[0].folder.empty()) stages[0].refuse(" in a subfolder");
  if (is_static) return 1;
  require_plain_first_stage(checkpoint);
  if (stages.size() == 1) return 1;
  if (stages[1].kind != "Pooling") stages[1].refuse(" before any pooling");
  head.pooling = pooling_of(checkpoint, stages[1].config_file());
  if (setting_in<bool>(checkpoint, stages[1].config_file(), "include_prompt") == false)
    head.skipped = prompt_length(*tokenizer);
  return 2;
}

/// sentence-transformers cuts after the last stage, so a vector that the folder normalises is then shorter than 1.
void cut_after_stages(SentenceHead& head, std::int64_t dims) {
  if (dims < 1) fail(ErrorKind::damaged, "In ", kPipelineConfigFile, ", truncate_dim cannot be ", dims, ".");
  if (std::exchange(head.normalize, false)) head.stages.emplace_back(unit_rows);
  head.stages.emplace_back([dims](const at::Tensor& vectors) { return vectors.slice(1, 0, dims); });
}

Bytes stage_list(const char* first_folder, const std::vector<const char*>& kinds) {
  auto stages = OrderedJson::array();
  for (const char* kind : kinds) {
    const auto index = stages.size();
    stages.push_back({{"idx", index},
                      {"name", concat(index)},
                      {"path", index == 0 ? first_folder : concat(index, '_', kind)},
                      {"type", concat("sentence_transformers.models.", kind)}});
  }
  return Bytes::of_text(dump_config(stages));
}

}  // namespace

bool is_embedding_model(const Checkpoint& checkpoint) {
  return checkpoint.files.contains(kModulesFile) || is_encoder_family(checkpoint.config());
}

bool is_static_model(const Checkpoint& checkpoint) {
  const auto stages = listed_stages(checkpoint);
  return stages.empty() ? checkpoint.config()["model_type"] == "model2vec" : stages[0].kind == "StaticEmbedding";
}

std::map<std::string, Bytes> pipeline_files_of(const Checkpoint& checkpoint) {
  if (!checkpoint.files.contains(kModulesFile)) return {};
  const auto stages = listed_stages(checkpoint);
  const std::set<std::string> settings = {kModulesFile, kPipelineConfigFile, first_stage_file(checkpoint)};
  auto files = checkpoint.files;
  std::erase_if(files, [&](const auto& file) {
    return !settings.contains(file.first) && std::ranges::none_of(stages, [&](const ListedStage& stage) {
      return stage.kind != "Transformer" && !stage.folder.empty() &&
             file.first.starts_with((stage.folder / "").string());
    });
  });
  return files;
}

Bytes two_stages(const char* first_folder, const char* first, const char* second) {
  return stage_list(first_folder, {first, second});
}

TensorMap stage_weights(const Checkpoint& checkpoint) {
  TensorMap all;
  for (const auto& stage : listed_stages(checkpoint)) {
    if (stage.kind != "Dense" && stage.kind != "LayerNorm") continue;
    const auto stored = weights_of(checkpoint, stage);
    for (const auto& [name, tensor] : stored.tensors) all.emplace(stage.folder / name, tensor);
  }
  return all;
}

std::vector<LazyTensor> linear_stages(const Checkpoint& checkpoint) {
  std::vector<LazyTensor> matrices;
  for (const auto& stage : listed_stages(checkpoint)) {
    if (stage.kind != "Dense" || setting_in<bool>(checkpoint, stage.config_file(), "bias") != false) continue;
    const auto activation = setting_in<std::string>(checkpoint, stage.config_file(), "activation_function");
    if (activation.value_or("").ends_with(".Identity"))
      matrices.push_back(weights_of(checkpoint, stage).tensor("linear.weight"));
  }
  return matrices;
}

std::map<std::string, Bytes> pooling_pipeline(std::int64_t width, Pooling pooling, bool normalizes,
                                              const std::vector<LazyTensor>& matrices) {
  const auto file = [](const OrderedJson& content) { return Bytes::of_text(dump_config(content)); };
  std::vector<const char*> kinds = {"Transformer", "Pooling"};
  std::map<std::string, Bytes> files;
  for (const auto& matrix : matrices) {
    const auto folder = concat(kinds.size(), "_Dense/");
    kinds.push_back("Dense");
    files[folder + kStageWeightsFile] = safetensors_bytes({{{"linear.weight", matrix}}, {{"format", "pt"}}});
    files[folder + "config.json"] = file({{"in_features", matrix.shape().back()},
                                          {"out_features", matrix.shape().front()},
                                          {"bias", false},
                                          {"activation_function", "torch.nn.modules.linear.Identity"}});
  }
  if (normalizes) kinds.push_back("Normalize");
  OrderedJson settings = {{"word_embedding_dimension", width}, {"pooling_mode_mean_tokens", false}};
  settings[concat("pooling_mode_", kSwitches.at(static_cast<std::size_t>(pooling)))] = true;
  files.insert({{kModulesFile, stage_list("", kinds)},
                {"sentence_bert_config.json", file({{"do_lower_case", false}})},
                {"1_Pooling/config.json", file(settings)}});
  return files;
}

SentenceHead read_sentence_head(const Checkpoint& checkpoint, const SentenceTokenizer* tokenizer,
                                const EmbedOptions& options) {
  SentenceHead head{.pooling = {is_encoder_family(checkpoint.config()) ? Pooling::mean : Pooling::last}};
  const auto stages = listed_stages(checkpoint);
  for (const auto& stage : std::span(stages).subspan(read_start(checkpoint, stages, tokenizer, head))) {
    if (stage.kind == "Dropout") continue;
    if (stage.kind != "Normalize" && stage.kind != "Dense" && stage.kind != "LayerNorm") stage.refuse();
    if (std::exchange(head.normalize, stage.kind == "Normalize")) head.stages.emplace_back(unit_rows);
    if (head.normalize) require_known(checkpoint, stage.folder.empty() ? "" : stage.config_file(), {});
    if (!head.normalize) head.stages.push_back(weighted_stage(checkpoint, stage));
  }
  if (stages.empty() && is_static_model(checkpoint))
    head.normalize = setting_in<bool>(checkpoint, "config.json", "normalize") == true;
  if (options.pooling) head.pooling = {*options.pooling};
  head.normalize = options.normalize.value_or(head.normalize);
  head.dims = options.dims;
  if (const auto cut = setting_in<std::int64_t>(checkpoint, kPipelineConfigFile, "truncate_dim"); cut && !head.dims) {
    cut_after_stages(head, *cut);
    head.normalize = options.normalize == true;
  }
  return head;
}

}  // namespace tokengraft
