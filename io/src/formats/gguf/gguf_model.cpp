#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/rope.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/io/gguf.h"
#include "tokengraft/io/load_model.h"

#include "folder/whole_model.h"
#include "formats/gguf/gguf_file.h"
#include "formats/gguf/gguf_tokenizer.h"

namespace tokengraft {
namespace {

std::string architecture_of(const DecoderConfig& model) {
  if (model.family == "llama" || model.family == "mistral") return "llama";
  if (model.family == "qwen2" || model.family == "qwen3") return model.family;
  fail(ErrorKind::unsupported, "GGUF export takes llama, mistral, qwen2 and qwen3 models, not ", model.family, ".");
}

/// The model that llama.cpp would make of the file. It starts from nothing, so a setting that is not carried differs.
DecoderConfig as_exported(const DecoderConfig& model, const std::string& architecture) {
  const auto& first = model.layers.front();
  const auto& own = first.attention();
  const bool is_llama = architecture == "llama";
  const auto head_dim = architecture == "qwen2" ? model.hidden_size / own.heads : own.head_dim;
  Rope rope{.dims = head_dim, .theta = own.rope->theta, .factor = own.rope->factor};
  if (is_llama)
    std::tie(rope.original_context, rope.low_turns, rope.high_turns) =
        std::tie(own.rope->original_context, own.rope->low_turns, own.rope->high_turns);
  AttentionConfig attention{.heads = own.heads,
                            .kv_heads = own.kv_heads,
                            .head_dim = head_dim,
                            .scale = 1 / std::sqrt(head_dim),
                            .rope = rope,
                            .head_norms = architecture == "qwen3",
                            .qkv_bias = own.qkv_bias && architecture != "qwen3",
                            .output_bias = own.output_bias && is_llama};
  DecoderConfig result{.family = model.family,
                       .vocab_size = model.vocab_size,
                       .hidden_size = model.hidden_size,
                       .context = model.context,
                       .norm_epsilon = model.norm_epsilon,
                       .tied_head = model.tied_head,
                       .names = model.names};
  for (const auto& layer : model.layers) {
    attention.window = layer.attention().window;  // See `exact_context`.
    result.layers.push_back(
        {attention, MlpConfig{.intermediate_size = first.mlp().intermediate_size, .bias = first.mlp().bias}});
  }
  return result;
}

/// llama.cpp gives these families no sliding window, which is exact until a text outgrows the window.
std::int64_t exact_context(const DecoderConfig& model) {
  auto context = model.context;
  for (const auto& layer : model.layers) {
    if (layer.attention().window > 0) context = std::min(context, layer.attention().window);
  }
  if (context < model.context)
    warn(concat("llama.cpp ignores this model's sliding window, so the file gives a context of ", context, " tokens."));
  return context;
}

void set_shape(GgufFile& file, const std::string& architecture, const DecoderConfig& model) {
  const auto key = [&](const char* name) { return architecture + '.' + name; };
  const auto& attention = model.layers.front().attention();
  file.set_size(key("vocab_size"), model.vocab_size);
  file.set_size(key("context_length"), exact_context(model));
  file.set_size(key("embedding_length"), model.hidden_size);
  file.set_size(key("feed_forward_length"), model.layers.front().mlp().intermediate_size);
  file.set_size(key("block_count"), model.layer_count());
  file.set_size(key("attention.head_count"), attention.heads);
  file.set_size(key("attention.head_count_kv"), attention.kv_heads);
  file.set_size(key("attention.key_length"), attention.head_dim);
  file.set_size(key("attention.value_length"), attention.head_dim);
  file.set(key("attention.layer_norm_rms_epsilon"), static_cast<float>(model.norm_epsilon));
  const auto& rope = *attention.rope;
  file.set_size(key("rope.dimension_count"), attention.head_dim);
  file.set(key("rope.freq_base"), static_cast<float>(rope.theta));
  if (rope.original_context > 0) {
    const auto divisors = rope_frequencies({rope.dims, rope.theta}) / rope_frequencies(rope);
    file.add("rope_freqs.weight", LazyTensor(divisors));
  } else if (rope.factor != 1) {
    file.set<std::string>(key("rope.scaling.type"), "linear");
    file.set(key("rope.scaling.factor"), static_cast<float>(rope.factor));
  }
}

void set_sampling(GgufFile& file, const OrderedJson& generation) {
  for (const auto& [ours, theirs] : {std::pair("temperature", "temp"),
                                     {"top_p", "top_p"},
                                     {"min_p", "min_p"},
                                     {"repetition_penalty", "penalty_repeat"}}) {
    if (const auto value = generation.value(ours, OrderedJson()); value.is_number())
      file.set(concat("general.sampling.", theirs), value.get<float>());
  }
  if (const auto value = generation.value("top_k", OrderedJson()); value.is_number_integer())
    file.set("general.sampling.top_k", value.get<std::int32_t>());
}

/// The last part of its name, and never the path to it.
std::string name_of(const Checkpoint& checkpoint) {
  const bool is_local = std::filesystem::exists(checkpoint.name);
  return printable((is_local ? checkpoint.path : std::filesystem::path(checkpoint.name)).filename().string());
}

/// llama.cpp's Llama turns adjacent coordinates of a head, where transformers turns its two halves.
LazyTensor halves_to_pairs(const LazyTensor& tensor, std::int64_t head_dim) {
  const auto heads = tensor.shape()[0] / head_dim;
  const auto by_head = tensor.reshape({heads, 2, head_dim / 2, tensor.numel() / tensor.shape()[0]});
  const auto read = [by_head](std::int64_t begin, std::int64_t count) {
    return by_head.rows(begin, count).map().transpose(1, 2);
  };
  return LazyTensor::from_rows(tensor.dtype(), by_head.shape(), read).reshape(tensor.shape());
}

void add_weights(GgufFile& file, const Checkpoint& checkpoint, const DecoderConfig& model, DType dtype, bool pairs) {
  const auto cast = with_dtype(checkpoint, dtype);
  const auto add = [&](const std::string& theirs, const std::string& ours, bool turns = false) {
    for (const char* part : {".weight", ".bias"}) {
      const auto stored = checkpoint.tensors.find(ours + part);
      if (stored == checkpoint.tensors.end()) continue;
      const auto tensor = stored->second.shape().size() == 1 ? stored->second.to(DType::F32) : cast.tensor(ours + part);
      file.add(theirs + part, turns ? halves_to_pairs(tensor, model.layers.front().attention().head_dim) : tensor);
    }
  };
  const auto& names = model.names;
  const auto prefix = names.stored_prefix();
  add("token_embd", prefix + names.table);
  for (std::int64_t layer = 0; layer < model.layer_count(); ++layer) {
    const auto add_part = [&](const char* theirs, const std::string& ours, bool turns = false) {
      add(concat("blk.", layer, '.', theirs), concat(prefix, names.layers, '.', layer, '.', ours), turns);
    };
    add_part("attn_norm", names.mixer_norm);
    add_part("attn_q", names.query, pairs);
    add_part("attn_k", names.key, pairs);
    add_part("attn_v", names.value);
    add_part("attn_q_norm", names.query_norm);
    add_part("attn_k_norm", names.key_norm);
    add_part("attn_output", names.attention_output);
    add_part("ffn_norm", names.feed_forward_norm);
    add_part("ffn_gate", names.gate);
    add_part("ffn_up", names.up);
    add_part("ffn_down", names.down);
  }
  add("output_norm", prefix + names.final_norm);
  if (!model.tied_head) add("output", names.head);
}

}  // namespace

Bytes gguf_bytes(const Checkpoint& checkpoint, std::optional<DType> dtype) {
  if (has_own_adapter(checkpoint))
    fail(ErrorKind::unsupported,
         "This model has an Engram or LLoPA part, in its folder 'adapter', which GGUF cannot hold.");
  const auto model = whole_model_config(checkpoint);
  const auto architecture = architecture_of(model);
  if (const auto lost = first_difference(model, as_exported(model, architecture)))
    fail(ErrorKind::unsupported, "llama.cpp cannot run this ", model.family, ": a GGUF file has no place for ", *lost,
         ".");
  const auto& names = model.names;
  const auto type = dtype.value_or(checkpoint.tensor(names.stored_prefix() + names.table + ".weight").dtype());
  if (type != DType::F32 && type != DType::F16 && type != DType::BF16)
    fail(ErrorKind::unsupported, "GGUF export writes f32, f16 or bf16, not ", dtype_name(type), ". Pass `dtype`.");

  GgufFile file;
  file.set("general.architecture", architecture);
  file.set("general.name", name_of(checkpoint));
  set_sampling(file, checkpoint.config("generation_config.json"));
  file.set_size("general.file_type", type == DType::F32 ? 0 : type == DType::F16 ? 1 : 32);
  set_shape(file, architecture, model);
  set_tokenizer(file, checkpoint, model.vocab_size);
  add_weights(file, checkpoint, model, type, architecture == "llama");
  return file.bytes();
}

}  // namespace tokengraft
