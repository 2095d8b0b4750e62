// Which files make up an adapter's folder: PEFT's or LLoPA's, with Engram's beside either.

#include <algorithm>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/io/tri_info.h"
#include "tokengraft/surgery/backbone.h"
#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/train/adapter_files.h"

#include "folder/adapter_record.h"
#include "folder/is_there.h"
#include "folder/trained_tables.h"
#include "migrations/adapter_files.h"
#include "migrations/training_state.h"
#include "peft/peft_config.h"
#include "peft/peft_files.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

std::string in_lora(const char* name) { return concat("lora/", name); }

/// Whether an adapter was saved there, and not just embeddings or specials.
bool holds_adapter(const fs::path& folder) {
  return is_there(folder / kTriInfoFile) || is_there(folder / kPeftConfigFile) || is_there(folder / kEngramFile);
}

/// The files of `folder` that say what its adapter computes.
std::set<std::string> adapter_files_in(const fs::path& folder) {
  std::set<std::string> names = {kPeftConfigFile, kPeftWeightsFile, kEngramFile, kTriInfoFile, kAdapterRecordFile};
  names.insert(kOldAdapterFiles.begin(), kOldAdapterFiles.end());
  const bool has_info = is_there(folder / kTriInfoFile);
  const auto listed = has_info ? TriInfo::files_in(folder / kTriInfoFile) : std::nullopt;
  if (has_info || !holds_adapter(folder)) {
    names.insert({in_lora(kPeftConfigFile), in_lora(kPeftWeightsFile)});
    for (const char* name : {kSpecialsFile, kEmbeddingsFile}) {
      if (!listed || listed->contains(name)) names.insert(name);
    }
  }
  std::erase_if(names, [&](const std::string& name) { return !is_there(folder / name); });
  return names;
}

void read_llopa(AdapterFiles& adapter, const std::set<std::string>& names, ForeignSpecials foreign) {
  const auto info = names.contains(kTriInfoFile) ? TriInfo::read(adapter.path / kTriInfoFile) : TriInfo{};
  for (const auto& name : info.files.value_or(names)) {
    if (!names.contains(name))
      fail(ErrorKind::not_found, adapter.path, " lacks ", in_quotes(name), ", which its ", kTriInfoFile, " lists.");
  }
  if (names.contains(kEmbeddingsFile)) adapter.tables = read_trained_tables(adapter.path);
  if (!info.lower_k && !info.system_prefill && !names.contains(kSpecialsFile)) return;
  adapter.llopa = {info.lower_k, info.system_prefill.value_or(SystemPrefill::full)};
  if (!names.contains(kSpecialsFile)) return;
  auto specials = *read_specials(adapter.path);
  // Our writer gives the same bytes for the same values.
  const bool are_ours = info.files || specials.empty() ||
                        same_bytes(Bytes::of_file(adapter.path / kSpecialsFile), specials_bytes(specials));
  if (!are_ours && foreign == ForeignSpecials::refuse) {
    fail(ErrorKind::unsupported, adapter.path / kSpecialsFile,
         " is another program's, and nothing says where its specials entered the model. ",
         "Pass `foreign_specials=slots` to run them as tokengraft defines them, or `foreign_specials=ignore` to run "
         "without.");
  }
  if (are_ours || foreign == ForeignSpecials::slots) adapter.llopa->specials = std::move(specials);
}

/// What `save` does to a folder.
struct Changes {
  std::map<std::string, Bytes> written;
  std::set<std::string> removed;  ///< Of the adapter that was there. They would be read as part of this one.
};

/// A model's folder keeps its own pipeline. In an adapter's, the old pipeline goes, and so does a tokenizer that is
/// replaced: a chat template left over from it would be read as the new one's.
void settle_base_files(const AdapterFiles& adapter, const fs::path& folder, Changes& changes) {
  if (is_there(folder / "config.json")) {
    for (const auto& file : adapter.pipeline_files) changes.written.erase(file.first);
  } else if (holds_adapter(folder)) {
    const auto old = Checkpoint::open(folder, {.weights = false});
    for (const auto& file : pipeline_files_of(old)) changes.removed.insert(file.first);
    if (adapter.tokenizer_files.empty()) return;
    for (const auto& file : tokenizer_files_of(old)) changes.removed.insert(file.first);
  }
}

Changes checked_changes(const AdapterFiles& adapter, const fs::path& folder, const WriteOptions& options,
                        std::vector<fs::path> sources) {
  if (folder.empty()) fail(ErrorKind::usage, "The output path is empty.");
  if (is_there(folder / "config.json") && std::ranges::any_of(adapter.tokenizer_files, [&](const auto& file) {
        return is_there(folder / file.first) && !same_bytes(Bytes::of_file(folder / file.first), file.second);
      })) {
    fail(ErrorKind::usage, folder, " holds a model, whose tokenizer the adapter's would replace. Name another folder.");
  }
  require_folder_name(folder);
  sources.push_back(adapter.path);
  Changes changes{adapter.contents(), holds_adapter(folder) ? adapter_files_in(folder) : std::set<std::string>()};
  settle_base_files(adapter, folder, changes);
  if (changes.written.contains(kBackboneFile) && !options.force && read_backbone(folder) == adapter.backbone)
    changes.written.erase(kBackboneFile);
  if (options.force && holds_adapter(folder) && !is_there(folder / "config.json") &&
      is_generated_card(folder / kCardFile)) {
    changes.removed.insert(kCardFile);
  } else if (is_there(folder / kCardFile)) {
    changes.written.erase(kCardFile);
  }
  for (const auto& file : changes.written) {
    check_target(folder / file.first, options, sources);
    changes.removed.erase(file.first);
  }
  for (const auto& name : changes.removed) check_target(folder / name, options, sources);
  return changes;
}

}  // namespace

ForeignSpecials parse_foreign_specials(std::string_view name) {
  if (name.empty()) return ForeignSpecials::refuse;
  if (lower_case(name) == "slots") return ForeignSpecials::slots;
  if (lower_case(name) == "ignore") return ForeignSpecials::ignore;
  fail(ErrorKind::usage, "`foreign_specials` takes slots or ignore, not ", in_quotes(name), ".");
}

AdapterFiles AdapterFiles::open(const std::string& source, ForeignSpecials specials) {
  const auto names = source.empty() ? std::set<std::string>() : adapter_files_in(source);
  if (names.empty()) return open(open_peft_files(source).path, specials);  // A name, which that fetches.
  const auto folder = Checkpoint::open(source, {.weights = false});
  AdapterFiles adapter;
  if (names.contains(in_lora(kPeftConfigFile)) || names.contains(in_lora(kPeftWeightsFile))) {
    adapter = open_peft_files(folder.path / in_lora(""));
  } else if (names.contains(kPeftConfigFile) || names.contains(kPeftWeightsFile)) {
    adapter = open_peft_files(source);
  }
  adapter.path = folder.path;
  if (auto files = tokenizer_files_of(folder); !files.empty()) adapter.tokenizer_files = std::move(files);
  adapter.pipeline_files = pipeline_files_of(folder);
  read_llopa(adapter, names, specials);
  adapter.record = read_adapter_record(adapter.path);
  adapter.backbone = read_backbone(adapter.path).value_or("");
  if (names.contains(kEngramFile)) {
    adapter.engram = open_safetensors(folder.path / kEngramFile);
    (void)engrams_in(*adapter.engram);
  }
  if (!adapter.has_rows_or_lora() && !adapter.engram && !adapter.llopa)
    fail(ErrorKind::not_found, in_quotes(source), " is not an adapter: it has no weights, and sets no lower_k.");
  return adapter;
}

AdapterFiles AdapterFiles::of(const Adapter& adapter, const Checkpoint& base) {
  const auto llopa = adapter.llopa();
  auto files = peft_files_of(adapter, base, /*with_rows=*/!llopa);
  files.pipeline_files = pipeline_files_of(base);
  if (const auto& model = adapter.model()->config(); files.pipeline_files.empty() && !model.has_head && !model.encoder)
    files.pipeline_files = pooling_pipeline(model.hidden_size, Pooling::last, /*normalizes=*/false);
  files.backbone = printable(base.name);
  const auto& model = *adapter.model();
  files.record = {model.quantization(), !model.head().projections().front().weight.is_quantized()};
  if (!adapter.engrams().empty()) files.engram = engram_file(store_engrams(adapter.engrams()));
  if (llopa) {
    files.tables = trained_tables_of(adapter);
    files.llopa = {llopa->lower_k(), llopa->system_prefill()};
    for (const auto& layer : llopa->specials()) files.llopa->specials.push_back(layer.detach());
  }
  if (auto card = ModelCard::inherited(base)) {
    card->library_name = llopa || files.config.is_null() ? "" : "peft";
    card->steps.push_back(concat("Trained ", files.description(), ", which this folder holds."));
    files.card = card->text();
  }
  return files;
}

std::string AdapterFiles::description() const {
  const auto is_set = [&](const char* key) { return config.contains(key) && !config[key].empty(); };
  std::string parts;
  if (is_set("r") && config["r"].is_number())
    parts +=
        concat(is_set("use_dora") && config["use_dora"] == true ? ", DoRA" : ", LoRA", " of rank ", config["r"].dump());
  if (tables || is_set("token_indices") || is_set("trainable_token_indices")) parts += ", token rows";
  if (is_set("modules_to_save")) parts += ", whole modules";
  if (is_set("bias") && config["bias"].is_string() && config["bias"].get<std::string>() != "none") parts += ", biases";
  if (engram) parts += ", Engram";
  if (llopa) parts += ", LLoPA";
  return parts.empty() ? "an adapter" : concat("an adapter (", parts.substr(2), ")");
}

std::map<std::string, Bytes> AdapterFiles::contents() const {
  std::map<std::string, Bytes> files;
  const bool llopa_folder = llopa || tables;
  if (!config.is_null()) {
    files[llopa_folder ? in_lora(kPeftConfigFile) : kPeftConfigFile] = Bytes::of_text(dump_config(config));
    files[llopa_folder ? in_lora(kPeftWeightsFile) : kPeftWeightsFile] =
        safetensors_bytes({tensors, {{"format", "pt"}}});
  }
  files.insert(pipeline_files.begin(), pipeline_files.end());
  if (engram) files[kEngramFile] = safetensors_bytes(*engram);
  if (llopa && !llopa->specials.empty()) files[kSpecialsFile] = specials_bytes(llopa->specials);
  if (tables) files[kEmbeddingsFile] = pt_bytes(tables->content());
  if (llopa_folder) {
    TriInfo info{.files = std::set<std::string>()};
    if (llopa) std::tie(info.lower_k, info.system_prefill) = std::tie(llopa->lower_k, llopa->system_prefill);
    for (const auto& file : files) info.files->insert(file.first);
    files[kTriInfoFile] = Bytes::of_text(info.text());
    if (!backbone.empty()) files[kBackboneFile] = backbone_bytes(backbone);
  }
  if (!card.empty()) files[kCardFile] = Bytes::of_text(card);
  if (!record.empty()) files[kAdapterRecordFile] = adapter_record_bytes(record);
  files.insert(tokenizer_files.begin(), tokenizer_files.end());
  return files;
}

void check_target(const fs::path& folder, const AdapterFiles& adapter, const WriteOptions& options,
                  const std::vector<fs::path>& sources) {
  checked_changes(adapter, folder, options, sources);
}

void save(const AdapterFiles& adapter, const fs::path& folder, const WriteOptions& options) {
  auto changes = checked_changes(adapter, folder, options, {});
  // Without a record of its own, this adapter would take that of a run that it replaces.
  if (adapter.record.empty() && !record_of_saved_run(folder).empty()) {
    changes.written[kAdapterRecordFile] = adapter_record_bytes(adapter.record);
    if (changes.removed.erase(kAdapterRecordFile) == 0) check_target(folder / kAdapterRecordFile, options);
  }
  // The settings go last, so that a folder that has them has the rest.
  for (const bool settings : {false, true}) {
    for (const auto& [name, content] : changes.written) {
      if (settings == (name == kPeftConfigFile || name == kTriInfoFile)) save_file(content, folder / name, options);
    }
  }
  for (const auto& name : changes.removed) fs::remove(folder / name);
}

void save(const Adapter& adapter, const fs::path& folder, const WriteOptions& options) {
  save(AdapterFiles::of(adapter), folder, options);
}

}  // namespace tokengraft
