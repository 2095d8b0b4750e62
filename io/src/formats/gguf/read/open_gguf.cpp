#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/tokenizer_files.h"

#include "folder/front_matter.h"
#include "folder/whole_model.h"
#include "formats/gguf/own_keys.h"
#include "formats/gguf/pooling.h"
#include "formats/gguf/read/gguf_source.h"
#include "formats/gguf/read/linked_tensor.h"
#include "formats/gguf/read/stored_settings.h"
#include "formats/gguf/read/stored_tokenizer.h"
#include "formats/gguf/settings.h"

namespace tokengraft {
namespace {

/// The links that the file has. Refuses one that lacks a tensor, or has one that no link explains.
std::vector<TensorLink> links_in(const GgufHeader& header, const GgufArchitecture& architecture,
                                 const DecoderConfig& model) {
  auto links = tensor_links(architecture, model, &header);
  std::erase_if(links, [&](const TensorLink& link) {
    if (header.tensor(link.stored) != nullptr) return false;
    if (link.need != TensorLink::Need::always || (link.stored == "output.weight" && model.tied_head)) return true;
    fail(ErrorKind::not_found, "It has no tensor ", in_quotes(link.stored), ".");
  });
  std::set<std::string> linked;
  for (const auto& link : links) linked.insert(link.stored);
  for (const auto& link : dense_links(header, architecture)) linked.insert(link.stored);
  for (const auto& tensor : header.tensors) {
    if (linked.contains(tensor.name) || is_rope_tensor(architecture, tensor.name)) continue;
    // Qwen 3.5's layer that drafts the next token but one follows the others, and no pass reads it.
    if (!model.names.is_in_tower("mtp.") || !tensor.name.starts_with(concat("blk.", model.layer_count(), '.')))
      fail(ErrorKind::unsupported, "It has a tensor that tokengraft's ", model.family,
           " lacks: ", in_quotes(tensor.name), ".");
    links.push_back({.stored = tensor.name, .own = "mtp." + tensor.name});
  }
  return links;
}

/// Fills in both, or refuses and leaves them.
void open_as_model(Checkpoint& checkpoint, GgufSource& source, const std::string& name) {
  const auto& header = source.header;
  if (const auto type = header.text("general.type").value_or("model"); type != "model")
    fail(ErrorKind::unsupported, "Its general.type is ", in_quotes(type), ", so it is not a model.");
  const auto known = find_gguf_architecture(name);
  if (!known) fail(ErrorKind::unsupported, "Its architecture, ", in_quotes(name), ", is not one that tokengraft runs.");
  const auto& [family, architecture] = *known;
  auto config = stored_model_config({header, architecture}, family);
  auto model = read_decoder_config(config);
  if (model.encoder) model.names.stored_prefix.clear();
  auto links = links_in(header, architecture, model);

  std::map<std::string, std::vector<const TensorLink*>> by_name;
  for (const auto& link : links) by_name[link.own].push_back(&link);
  auto result = checkpoint;
  std::map<std::string, std::shared_ptr<const LinkedTensor>> quantized;
  for (const auto& [own, its_links] : by_name) {
    const auto tensor = std::make_shared<const LinkedTensor>(its_links, header);
    result.tensors[own] = tensor->values();
    if (tensor->is_quantized()) quantized[own] = tensor;
  }
  const auto dtype = result.tensor(links.front().own).dtype();
  config["dtype"] = dtype == DType::BF16 ? "bfloat16" : dtype == DType::F16 ? "float16" : "float32";
  result.set_config(config);
  whole_model_config(result);
  result.files.merge(stored_pipeline(header, architecture));
  checkpoint = std::move(result);
  source.links = std::move(links);
  source.stage_links = dense_links(header, architecture);
  source.quantized = std::move(quantized);
}

/// With the file's own names, and a config that holds its sizes, which is all that an edit needs.
void open_as_tensors(Checkpoint& checkpoint, GgufSource& source, const std::string& name) {
  const auto& header = source.header;
  for (const auto& tensor : header.tensors) {
    checkpoint.tensors[tensor.name] = widened_blocks(tensor.bytes, tensor.type, tensor.shape, tensor.name);
    source.links.push_back({.stored = tensor.name, .own = tensor.name});
  }
  Json sizes = Json::object();
  for (const auto& key : header.keys) {
    const bool is_size = key.type == GgufType::u32 || key.type == GgufType::i32 || key.type == GgufType::u64;
    if (is_size && key.name.starts_with(name + '.') && sizes.size() < 256)
      sizes[printable(key.name.substr(name.size() + 1))] = *header.integer(key.name);
  }
  OrderedJson config = sizes;
  config["model_type"] = "gguf-" + printable(name);
  if (const auto* table = header.tensor("token_embd.weight"); table != nullptr && table->shape.size() == 2)
    config["vocab_size"] = table->shape.front();
  config["tie_word_embeddings"] = header.tensor("output.weight") == nullptr;
  checkpoint.set_config(config);
}

/// Every id is stated, as a null where there is none, since transformers' defaults may lie outside the table.
void add_ids(Checkpoint& checkpoint, const GgufHeader& header, const StoredTokenizer& tokenizer) {
  OrderedJson generation = OrderedJson::object();
  auto config = checkpoint.config();
  for (const std::string role : {"bos", "eos", "pad"}) {
    const auto id = tokenizer.ids.find(role);
    config[role + "_token_id"] = id == tokenizer.ids.end() ? OrderedJson() : OrderedJson(id->second);
    if (id != tokenizer.ids.end()) generation[role + "_token_id"] = id->second;
  }
  if (config["model_type"] == "modernbert")
    config.update({{"cls_token_id", config["bos_token_id"]}, {"sep_token_id", config["eos_token_id"]}});
  checkpoint.set_config(config);
  if (is_encoder_family(config)) return;
  if (tokenizer.end_ids.size() > tokenizer.ids.count("eos")) generation["eos_token_id"] = tokenizer.end_ids;
  for (const auto& [ours, theirs] : kSamplingKeys) {
    if (const auto value = header.number(concat("general.sampling.", theirs))) generation[ours] = *value;
  }
  if (const auto top_k = header.integer("general.sampling.top_k")) generation["top_k"] = *top_k;
  const auto is_set = [&](const char* key) { return generation.contains(key); };
  if (std::ranges::any_of(std::array{"temperature", "top_p", "min_p", "top_k"}, is_set))
    generation["do_sample"] = generation.value("temperature", 1.0) > 0;
  checkpoint.set_config(generation, "generation_config.json");
}

void add_tokenizer_files(Checkpoint& checkpoint, const GgufHeader& header, const StoredTokenizer& tokenizer) {
  checkpoint.files["tokenizer.json"] = Bytes::of_text(tokenizer.spec->dump());
  OrderedJson config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                        {"model_input_names", OrderedJson::array({"input_ids", "attention_mask"})},
                        {"clean_up_tokenization_spaces", false}};
  if (const auto model = checkpoint.config(); model.contains("max_position_embeddings"))
    config["model_max_length"] = model["max_position_embeddings"];
  for (const auto& [role, token] : tokenizer.roles) config[role + "_token"] = token;
  checkpoint.set_config(config, kTokenizerConfigFile);

  constexpr std::string_view kTemplate = "tokenizer.chat_template";
  for (const auto& key : header.keys) {
    if (!key.name.starts_with(kTemplate)) continue;
    const auto use = key.name.substr(kTemplate.size());
    const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
    if (!use.empty() && (use.size() < 2 || use.front() != '.' || !std::ranges::all_of(use.substr(1), is_plain)))
      continue;
    checkpoint
        .files[use.empty() ? "chat_template.jinja" : concat("additional_chat_templates/", use.substr(1), ".jinja")] =
        Bytes::of_text(*header.text(key.name));
  }
}

/// So that what is made of the model names its licence.
void add_card(Checkpoint& checkpoint, const GgufHeader& header) {
  std::string lines;
  for (const auto& [ours, theirs] : {std::pair("license", "general.license"),
                                     {"license_name", "general.license.name"},
                                     {"license_link", "general.license.link"}}) {
    const auto* key = header.key(theirs);
    if (key != nullptr && key->type == GgufType::string)
      lines += front_matter_line(ours, {printable(*header.text(theirs))});
  }
  if (!lines.empty()) checkpoint.files[kCardFile] = Bytes::of_text("---\n" + lines + "---\n");
}

}  // namespace

bool same_extents(const Bytes& a, const Bytes& b) {
  return std::ranges::equal(a.extents(), b.extents(), [](const Extent& x, const Extent& y) {
    return x.source == y.source && x.offset == y.offset && x.size == y.size;
  });
}

Checkpoint open_gguf(GgufHeader header) {
  const auto source = std::make_shared<GgufSource>(GgufSource{.header = std::move(header)});
  const auto& stored = source->header;
  const auto architecture = stored.text("general.architecture").value_or("");
  auto tokenizer = read_stored_tokenizer(stored);
  Checkpoint checkpoint{.format = "gguf", .other_sources = stored.other_parts};
  if (const auto refusal = refusal_of([&] { open_as_model(checkpoint, *source, architecture); })) {
    source->why_not_run = *refusal;
    open_as_tensors(checkpoint, *source, architecture);
  }
  add_ids(checkpoint, stored, tokenizer);
  if (tokenizer.spec) add_tokenizer_files(checkpoint, stored, tokenizer);
  add_card(checkpoint, stored);
  if (const auto record = stored.text(key_of_own_file(kEditRecordFile)))
    checkpoint.files[kEditRecordFile] = Bytes::of_text(*record);
  source->tokenizer = std::move(tokenizer.spec);
  source->why_no_tokenizer = tokenizer.refusal;
  source->opened_tensors = checkpoint.tensors;
  source->opened_files = checkpoint.files;
  checkpoint.gguf = source;
  return checkpoint;
}

void require_runnable(const Checkpoint& checkpoint) {
  if (!checkpoint.gguf || checkpoint.gguf->why_not_run.empty()) return;
  const auto& header = checkpoint.gguf->header;
  fail(ErrorKind::unsupported, header.what, " can be inspected",
       header.tensor("token_embd.weight") != nullptr ? " and its vocabulary edited" : "",
       ", but it cannot be run or converted. ", checkpoint.gguf->why_not_run);
}

void require_folder_form(const Checkpoint& checkpoint) {
  require_runnable(checkpoint);
  if (checkpoint.gguf && !checkpoint.gguf->why_no_tokenizer.empty()) {
    fail(ErrorKind::unsupported, checkpoint.gguf->header.what,
         " has a tokenizer that no tokenizer.json can be made of. ", checkpoint.gguf->why_no_tokenizer);
  }
}

std::optional<TokenizerSpec> opened_tokenizer(const Checkpoint& checkpoint) {
  if (!checkpoint.gguf) return std::nullopt;
  const auto& source = *checkpoint.gguf;
  const auto file = checkpoint.files.find("tokenizer.json");
  if (file == checkpoint.files.end() && !source.tokenizer && !source.why_no_tokenizer.empty())
    fail(ErrorKind::unsupported, "The tokenizer of ", source.header.what, " cannot be read. ", source.why_no_tokenizer);
  const bool is_opened = source.tokenizer && file != checkpoint.files.end() &&
                         same_extents(file->second, source.opened_files.at("tokenizer.json"));
  return is_opened ? source.tokenizer : std::nullopt;
}

const LinkedTensor* quantized_tensor(const Checkpoint& checkpoint, const std::string& name) {
  if (!checkpoint.gguf) return nullptr;
  const auto& source = *checkpoint.gguf;
  const auto found = source.quantized.find(name);
  const auto now = checkpoint.tensors.find(name);
  if (found == source.quantized.end() || now == checkpoint.tensors.end()) return nullptr;
  const auto& opened = source.opened_tensors.at(name);
  return opened.shape() == now->second.shape() && same_extents(opened.bytes(), now->second.bytes())
             ? found->second.get()
             : nullptr;
}

}  // namespace tokengraft
