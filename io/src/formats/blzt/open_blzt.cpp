#include "formats/blzt/open_blzt.h"

#include <algorithm>
#include <cmath>

#include <ATen/ops/mul.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/tokenizer_files.h"

#include "formats/blzt/header.h"
#include "formats/blzt/vocabulary.h"

namespace tokengraft {
namespace {

constexpr int kStartId = 1;
constexpr int kEndId = 2;

struct Arithmetic {
  std::string variant;
  bool rope = false;
  double residual_scale = 1;
  /// Query heads in a group, if the file deals them out to the key heads in turn; else 1.
  std::int64_t cyclic_group = 1;
};

std::string choose(std::string given, std::initializer_list<std::string_view> choices, std::string_view flag) {
  given = lower_case(given);
  if (std::ranges::find(choices, given) != choices.end()) return given;
  std::string listed;
  for (const std::string_view choice : choices) listed += concat(listed.empty() ? "" : ", ", choice);
  fail(ErrorKind::usage, flag, " is ", in_quotes(given), ", but must be one of: ", listed, '.');
}

Arithmetic choose_arithmetic(const BlztHeader& header, const OpenOptions& open, const std::string& what) {
  const auto& options = open.blzt;
  if (!options.variant && header.version == 3) {
    if (!open.weights || !open.values) return {.variant = "unknown"};
    fail(ErrorKind::usage, what,
         " is BLZT version 3, which does not say how it computes: early files are 'plain' and late ones "
         "'scaled'. Pass `blzt.variant=plain`, rope or scaled. 'eval' gives the lowest loss with the right one.");
  }

  Arithmetic arithmetic{.variant = choose(options.variant.value_or(header.version == 4 ? "scaled" : "plain"),
                                          {"plain", "rope", "scaled"}, "`blzt.variant`")};
  arithmetic.rope = arithmetic.variant != "plain";
  if (arithmetic.variant == "scaled") arithmetic.residual_scale = 1 / std::sqrt(2.0 * header.n_layers);
  if (choose(options.grouping, {"blocks", "cyclic"}, "`blzt.grouping`") == "cyclic") {
    arithmetic.cyclic_group = header.n_heads / header.kv_heads;
  }
  if (arithmetic.rope && header.head_dim % 2 != 0) {
    fail(ErrorKind::mismatch, what, " has heads of odd width ", header.head_dim,
         ", which RoPE cannot turn. Pass `blzt.variant=plain`.");
  }
  return arithmetic;
}

/// Reorders each head's rows from adjacent RoPE pairs (0 1)(2 3) to Llama's halves (0 2)(1 3). Queries and keys move
/// alike, so their products stay.
LazyTensor with_split_halves(const LazyTensor& weight, std::int64_t head_dim) {
  const Shape by_head = {weight.shape()[0] / head_dim, head_dim / 2, 2, weight.shape()[1]};
  const auto read = [pairs = weight.reshape(by_head)](std::int64_t begin, std::int64_t count) {
    return pairs.rows(begin, count).load().transpose(1, 2);
  };
  return LazyTensor::from_rows(DType::F32, by_head, read).reshape(weight.shape());
}

/// Reorders query heads so that those of one key head lie together, as Llama has them.
LazyTensor with_grouped_heads(const LazyTensor& query, const BlztHeader& header, std::int64_t group) {
  Bytes bytes;
  for (std::int64_t head = 0; head < header.n_heads; ++head) {
    const std::int64_t stored = head % group * (header.n_heads / group) + head / group;
    bytes.append(query.rows(stored * header.head_dim, header.head_dim).bytes());
  }
  return {DType::F32, query.shape(), std::move(bytes)};
}

/// The same order, for the columns of the projection that reads the heads.
LazyTensor with_grouped_columns(const LazyTensor& output, const BlztHeader& header, std::int64_t group) {
  if (group == 1) return output;
  return LazyTensor::from_rows(DType::F32, output.shape(), [=](std::int64_t begin, std::int64_t count) {
    return output.rows(begin, count).load().view({count, group, header.kv_heads, header.head_dim}).transpose(1, 2);
  });
}

LazyTensor scaled(const LazyTensor& weight, double scale) {
  if (scale == 1) return weight;
  return LazyTensor::from_rows(DType::F32, weight.shape(), [=](std::int64_t begin, std::int64_t count) {
    return weight.rows(begin, count).load().mul_(scale);
  });
}

TensorMap llama_tensors(const Bytes& file, const BlztHeader& header, const Arithmetic& arithmetic) {
  std::uint64_t offset = sizeof(BlztHeader);
  std::uint64_t run_start = offset;
  const auto next = [&](const Shape& shape) {
    const Bytes bytes = file.slice(offset, byte_size(DType::F32, shape).value());
    offset += bytes.size();
    return LazyTensor(DType::F32, shape, bytes);
  };
  const auto skip_adam_state = [&] { run_start = offset = run_start + (offset - run_start) * kBlztCopies; };
  const auto rotary = [&](const LazyTensor& weight) {
    return arithmetic.rope ? with_split_halves(weight, header.head_dim) : weight;
  };
  const std::int64_t group = arithmetic.cyclic_group;
  const double scale = arithmetic.residual_scale;

  TensorMap tensors;
  for (int layer = 0; layer < header.n_layers; ++layer) {
    const auto weight = [&](const char* name) -> LazyTensor& {
      return tensors[concat("model.layers.", layer, '.', name, ".weight")];
    };
    weight("self_attn.q_proj") = rotary(with_grouped_heads(next({header.q_dim, header.dim}), header, group));
    weight("self_attn.k_proj") = rotary(next({header.kv_dim(), header.dim}));
    weight("self_attn.v_proj") = next({header.kv_dim(), header.dim});
    weight("self_attn.o_proj") = scaled(with_grouped_columns(next({header.dim, header.q_dim}), header, group), scale);
    weight("mlp.gate_proj") = next({header.hidden_dim, header.dim});
    weight("mlp.down_proj") = scaled(next({header.dim, header.hidden_dim}), scale);
    weight("mlp.up_proj") = next({header.hidden_dim, header.dim});
    weight("input_layernorm") = next({header.dim});
    weight("post_attention_layernorm") = next({header.dim});
    skip_adam_state();
  }
  tensors["model.norm.weight"] = next({header.dim});
  skip_adam_state();
  tensors["model.embed_tokens.weight"] = next({header.vocab_size, header.dim});
  return tensors;
}

OrderedJson llama_config(const BlztHeader& header, bool rope) {
  OrderedJson config = {{"model_type", rope ? "llama" : "blzt_plain"},
                        {"vocab_size", header.vocab_size},
                        {"hidden_size", header.dim},
                        {"intermediate_size", header.hidden_dim},
                        {"num_hidden_layers", header.n_layers},
                        {"num_attention_heads", header.n_heads},
                        {"num_key_value_heads", header.kv_heads},
                        {"head_dim", header.head_dim},
                        {"max_position_embeddings", header.seq_len},
                        {"hidden_act", "silu"},
                        {"rms_norm_eps", 1e-5},
                        {"tie_word_embeddings", true},
                        {"bos_token_id", kStartId},
                        {"eos_token_id", kEndId},
                        {"dtype", "float32"}};
  if (rope) {
    config["architectures"] = OrderedJson::array({"LlamaForCausalLM"});
    config["rope_theta"] = 10000.0;
  }
  return config;
}

}  // namespace

Checkpoint open_blzt(const Bytes& file, const OpenOptions& open, const std::string& what) {
  const auto& options = open.blzt;
  const BlztHeader header = BlztHeader::read(file, what);
  const Arithmetic arithmetic = choose_arithmetic(header, open, what);
  Checkpoint checkpoint{.format = "blzt",
                        .tensors = llama_tensors(file, header, arithmetic),
                        .metadata = {{"blzt_version", concat(header.version)},
                                     {"blzt_variant", arithmetic.variant},
                                     {"blzt_step", concat(header.step)},
                                     {"blzt_loss", concat(header.loss)}}};
  checkpoint.set_config(llama_config(header, arithmetic.rope));
  checkpoint.set_config({{"bos_token_id", kStartId}, {"eos_token_id", kEndId}, {"prompt_starts_with_bos", true}},
                        "generation_config.json");
  if (options.vocab) {
    checkpoint.other_sources.push_back(std::filesystem::absolute(*options.vocab));
    checkpoint.files["tokenizer.json"] = Bytes::of_text(read_blzt_vocabulary(*options.vocab, header.vocab_size).dump());
    // Ids 1 and 2 get no role here: they are also bytes, and transformers would match their spellings in any text.
    checkpoint.set_config({{"tokenizer_class", "PreTrainedTokenizerFast"},
                           {"model_max_length", header.seq_len},
                           {"model_input_names", OrderedJson::array({"input_ids", "attention_mask"})},
                           {"clean_up_tokenization_spaces", false}},
                          kTokenizerConfigFile);
  }
  return checkpoint;
}

void require_llama_arithmetic(const Checkpoint& checkpoint) {
  if (checkpoint.format != "blzt") return;
  const OrderedJson config = checkpoint.config();
  if (config.value("hidden_size", 1) % config.value("num_attention_heads", 1) != 0) {
    warn("transformers will refuse this Llama, as its head count does not divide its width. tokengraft runs it.");
  }
  if (config.value("model_type", "") == "llama") return;
  fail(ErrorKind::unsupported, checkpoint.path,
       " is read as the 'plain' variant, which has no RoPE, and Llama cannot express that. If it was trained with "
       "RoPE, pass `blzt.variant` rope or scaled. Otherwise run it as it is, or convert to a .safetensors file for "
       "its tensors.");
}

}  // namespace tokengraft
