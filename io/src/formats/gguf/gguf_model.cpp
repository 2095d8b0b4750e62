#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/io/gguf.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/loaded_names.h"

#include "folder/whole_model.h"
#include "formats/gguf/card_fields.h"
#include "formats/gguf/gguf_file.h"
#include "formats/gguf/gguf_tokenizer.h"
#include "formats/gguf/pooling.h"
#include "formats/gguf/quant_mix.h"
#include "formats/gguf/settings.h"
#include "formats/gguf/weights.h"

namespace tokengraft {
namespace {

void set_sampling(GgufFile& file, const OrderedJson& generation) {
  for (const auto& [ours, theirs] : kSamplingKeys) {
    if (const auto value = generation.value(ours, OrderedJson()); value.is_number())
      file.set(concat("general.sampling.", theirs), value.get<float>());
  }
  if (const auto value = generation.value("top_k", OrderedJson()); value.is_number_integer())
    file.set("general.sampling.top_k", value.get<std::int32_t>());
}

/// The last part of its name, and never the path to it.
std::string name_of(const Checkpoint& checkpoint) {
  const bool is_local = std::filesystem::exists(checkpoint.name);
  const std::filesystem::path on_hub = checkpoint.name.substr(0, checkpoint.name.find('@'));
  return printable((is_local ? checkpoint.path : on_hub).filename().string());
}

}  // namespace

Bytes gguf_bytes(const Checkpoint& stored, std::optional<DType> dtype, GgufQuantization quantization) {
  const auto checkpoint = with_loaded_names(dequantized(stored, dtype.value_or(DType::BF16)));
  if (!stored.files.contains("config.json") && stored.files.contains("adapter_config.json"))
    fail(ErrorKind::usage, in_quotes(stored.name), " is an adapter. Name its model as `base`, or merge the two.");
  if (has_own_adapter(checkpoint))
    fail(ErrorKind::unsupported,
         "This model has an Engram or LLoPA part, in its folder 'adapter', which GGUF cannot hold.");
  // First, as not every encoder can be built without its weights.
  if (is_encoder_family(checkpoint.config())) gguf_architecture(read_decoder_config(checkpoint.config()));
  const auto model = whole_model_config(checkpoint);
  const auto architecture = gguf_architecture(model);
  const auto& names = model.names;
  const auto type = dtype.value_or(checkpoint.tensor(names.stored_prefix + names.table + ".weight").dtype());
  if (type != DType::F32 && type != DType::F16 && type != DType::BF16)
    fail(ErrorKind::unsupported, "GGUF export writes f32, f16 or bf16, not ", dtype_name(type), ". Pass `dtype`.");
  const auto pooling = gguf_pooling(checkpoint, architecture, model, type);
  if (!model.has_head && !pooling) fail(ErrorKind::unsupported, "A GGUF file needs a head, and this model has none.");

  GgufFile file;
  file.set("general.architecture", architecture.name);
  set_card_fields(file, checkpoint);
  set_sampling(file, checkpoint.config("generation_config.json"));
  file.set_size("general.file_type", gguf_file_type(type, quantization));
  if (quantization != GgufQuantization::none) file.set_size("general.quantization_version", 2);
  set_settings(file, architecture, model);
  if (pooling) pooling->set_keys(file, architecture);
  set_tokenizer(file, checkpoint, model, name_of(checkpoint));
  auto tensors = gguf_weights(architecture, model, checkpoint, type);
  if (pooling) tensors.insert(tensors.end(), pooling->dense.begin(), pooling->dense.end());
  const auto types = mixed_types(tensors, quantization, architecture, model);
  for (std::size_t i = 0; i < tensors.size(); ++i) file.add(tensors[i].name, tensors[i].values, types[i]);
  const auto is_in_tower = [&](const auto& entry) { return names.is_in_tower(entry.first); };
  if (!model.encoder && std::ranges::any_of(checkpoint.tensors, is_in_tower))
    warn("The GGUF file holds the text model alone, without the towers beside it.");
  return file.bytes();
}

}  // namespace tokengraft
