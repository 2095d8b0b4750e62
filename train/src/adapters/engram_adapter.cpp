#include "tokengraft/train/engram_adapter.h"

#include <algorithm>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/compressed_ids.h"
#include "tokengraft/core/detail/device_memory.h"
#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

/// A table in f32, and Adam's two moments.
constexpr double kTrainingBytesPerEntry = 12;

void require_layers(const std::vector<std::int64_t>& layers, std::int64_t count) {
  if (layers.empty()) fail(ErrorKind::usage, "`engram.layers` names no layer.");
  std::set<std::int64_t> seen;
  for (const auto layer : layers) {
    if (layer < 0 || layer >= count)
      fail(ErrorKind::usage, "`engram.layers`: there is no layer ", layer, ". The model's are 0 to ", count - 1, ".");
    if (!seen.insert(layer).second) fail(ErrorKind::usage, "`engram.layers` lists layer ", layer, " twice.");
  }
}

EngramShape shape_for(const DecoderConfig& model, const EngramRecipe& recipe) {
  EngramShape shape{.rows_per_head = recipe.rows.value_or(model.vocab_size), .width = model.hidden_size};
  shape.orders = recipe.orders.value_or(shape.orders);
  shape.heads_per_order = recipe.heads.value_or(shape.heads_per_order);
  const auto share = model.hidden_size / std::max<std::int64_t>(std::ssize(shape.orders), 1) /
                     std::max<std::int64_t>(shape.heads_per_order, 1);
  shape.head_width = recipe.head_width.value_or(std::max<std::int64_t>(share / 8 * 8, 8));
  return shape;
}

void require_memory(const std::vector<EngramConfig>& configs, at::Device device) {
  double bytes = 0;
  for (const auto& config : configs)
    bytes += kTrainingBytesPerEntry * static_cast<double>(config.table_rows()) * static_cast<double>(config.head_width);
  const auto memory = static_cast<double>(detail::device_memory(device));
  if (bytes <= memory) return;
  fail(ErrorKind::limit, "Training these Engram tables takes ", std::llround(bytes / 0x1p30), " GiB, and ",
       device.is_cpu() ? "this machine" : "the GPU", " has ", std::llround(memory / 0x1p30),
       ". Lower `engram.rows`, `engram.heads` or `engram.head_width`",
       device.is_cpu() ? "." : ", or set `engram_on_host`.");
}

/// The compressed id of the pad token, else of the end token, else 0.
std::int64_t pad_id(const Checkpoint& base, const std::optional<Tokenizer>& tokenizer,
                    const std::vector<std::int64_t>& id_map) {
  const auto roles = special_token_roles(base);
  const auto pad = tokenizer && roles.contains("pad") ? tokenizer->id_of(roles.at("pad")) : std::nullopt;
  const auto id = pad ? pad : boundary_ids(base, tokenizer).eos;
  return id && *id >= 0 && *id < std::ssize(id_map) ? id_map[*id] : 0;
}

Engram trainable_copy(const Engram& own, at::ScalarType dtype, const EngramOptions& options) {
  if (!own->named_parameters().contains("table")) {
    fail(ErrorKind::usage,
         "With `low_memory` the model's Engram tables are a read-only mapping, which cannot be trained. ",
         "Drop `low_memory`.");
  }
  auto weights = own->weights();
  for (const auto& [name, member] : kEngramWeightNames) {
    auto& tensor = weights.*member;
    if (tensor.defined()) tensor = tensor.detach().to(dtype, /*non_blocking=*/false, /*copy=*/true).requires_grad_();
  }
  return Engram(own->config(), own->id_map(), weights, options);
}

}  // namespace

std::map<std::int64_t, Engram> make_engrams(const Checkpoint& base, const Decoder& model, const EngramRecipe& recipe) {
  require_layers(recipe.layers, model.config().layer_count());
  const EngramOptions options{.table_on_host = recipe.table_on_host, .sparse_gradient = false};
  const auto holder = recipe.table_on_host ? at::Device(at::kCPU) : model.device();
  const auto dtype = at::promote_types(model.dtype(), at::kFloat);
  std::map<std::int64_t, Engram> engrams;
  std::set<std::int64_t> fresh;
  for (const auto layer : recipe.layers) {
    if (const auto own = installed_engram(model, layer)) {
      require_memory({(*own)->config()}, holder);
      engrams.emplace(layer, trainable_copy(*own, dtype, options));
    } else {
      fresh.insert(layer);
    }
  }
  if (fresh.empty()) {
    if (recipe.orders || recipe.heads || recipe.rows || recipe.head_width)
      fail(ErrorKind::usage, "These layers have Engram modules of their own, whose shape is fixed. Drop the sizes.");
    return engrams;
  }

  const auto tokenizer = find_tokenizer(base);
  const auto id_map = extend_compressed_ids({}, std::vector<std::int64_t>(model.config().vocab_size, -1), nullptr,
                                            tokenizer ? &*tokenizer : nullptr);
  const auto configs = deepseek_engram_configs(
      shape_for(model.config(), recipe),
      {.layers = std::ssize(fresh), .pad_id = pad_id(base, tokenizer, id_map), .seed = recipe.seed});
  require_memory(configs, holder);
  auto config = configs.begin();
  for (const auto layer : fresh) {
    Engram engram(*config, at::tensor(id_map), untrained_engram_weights(*config, recipe.seed + layer), options);
    engram->to(model.device(), dtype);
    engrams.emplace(layer, engram);
    ++config;
  }
  return engrams;
}

void require_engram_fit(const EngramConfig& config, std::int64_t layer, const DecoderConfig& model) {
  const auto refuse = [&](const auto&... cause) {
    fail(ErrorKind::mismatch, "The Engram module for layer ", layer, cause..., ". Use the model that it was made for.");
  };
  if (layer < 0 || layer >= model.layer_count())
    refuse(" has no place: the model has ", model.layer_count(), " layers");
  if (config.width != model.hidden_size) refuse(" has width ", config.width, ", but the model has ", model.hidden_size);
  const auto& own = model.engrams;
  if (std::ranges::count(own.layers, layer) > 0 &&
      config != moth_engram_config(
                    {own.orders, own.heads_per_order, own.rows_per_head, own.head_width, model.hidden_size}, layer))
    refuse(" differs in shape from the model's own there");
}

}  // namespace tokengraft
