#include "model/encoder_parts.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"

#include "model/pass_plan.h"
#include "ops/activation.h"

namespace tokengraft {
namespace {

/// MPNet's bucket for each distance from a query to a key, from -128 to 128. Each side has 16: one for each of the
/// first 8 distances, and 8 for the rest, by their logarithm. It rounds in f32, as transformers does.
at::Tensor relative_buckets() {
  constexpr std::int64_t kReach = 128;
  const auto offsets = at::arange(-kReach, kReach + 1, at::kLong);
  const auto distances = offsets.abs();
  const auto far = ((distances.clamp_min(8).to(at::kFloat) / 8).log() / std::log(kReach / 8) * 8).to(at::kLong) + 8;
  return at::where(distances < 8, distances, far.clamp_max(15)) + 16 * (offsets > 0);
}

at::Tensor counted_past(std::int64_t padding_id, const PackedTokens& tokens) {
  auto counted = tokens.positions + (padding_id + 1);
  auto places = counted.accessor<std::int64_t, 1>();
  const auto ids = tokens.ids.accessor<std::int64_t, 1>();
  std::int64_t token = 0;
  for (const auto length : tokens.lengths) {
    std::int64_t skipped = 0;
    for (const auto end = token + length; token < end; ++token) {
      skipped += ids[token] == padding_id ? 1 : 0;
      places[token] = ids[token] == padding_id ? padding_id : std::max(places[token] - skipped, padding_id);
    }
  }
  return counted;
}

}  // namespace

EncoderParts::EncoderParts(const ModuleReader& top) : config_(*top.config.encoder) {
  const auto& names = top.config.names;
  const auto width = top.config.hidden_size;
  if (!names.embedding_norm.empty()) norm_ = top.norm(names.embedding_norm, width);
  if (top.config.learned_positions)
    positions_.emplace(top.table(names.positions, top.config.context + config_.padding_id.value_or(-1) + 1, width),
                       top.dtype);
  if (config_.token_types > 0)
    token_types_.emplace(top.table(names.token_types, config_.token_types, width), top.dtype);
  if (config_.relative_buckets > 0) {
    relative_bias_ =
        top.values(names.relative_bias + ".weight", {config_.relative_buckets, top.config.layers[0].attention().heads},
                   [](const at::Tensor& table) {
                     return table.index_select(0, relative_buckets().to(table.device())).t().contiguous();
                   });
  }
  if (!top.config.has_head || names.transform.empty()) return;
  auto unprefixed = top.config;
  unprefixed.names.prefix = unprefixed.names.stored_prefix = "";
  const ModuleReader head{top.owner,          top.norms, top.all_values, unprefixed, top.read,
                          top.read_quantized, top.dtype, top.ops,        ""};
  transform_ = head.linear({{names.transform, width}}, width, config_.transform_bias);
  transform_norm_ = head.norm(names.transform_norm, width);
}

at::Tensor EncoderParts::embed(at::Tensor rows, const PackedTokens& tokens, const Hooks* hooks) const {
  if (token_types_) rows = rows + run_hooked(*token_types_, at::zeros({1}, rows.options().dtype(at::kLong)), hooks);
  if (positions_) {
    const auto places = config_.padding_id ? counted_past(*config_.padding_id, tokens) : tokens.positions;
    rows = rows + run_hooked(*positions_, detail::upload(places, rows.device()), hooks);
  }
  return norm_ ? run_hooked(*norm_, rows, hooks).values : rows;
}

at::Tensor EncoderParts::transform(const at::Tensor& hidden, const Hooks* hooks, const PassOptions& pass) const {
  if (!transform_) return hidden;
  const auto inner = activate(run_hooked(*transform_, hidden, hooks, pass), config_.head_activation);
  return run_hooked(*transform_norm_, inner, hooks).values;
}

std::vector<const FrozenTable*> EncoderParts::tables() const {
  std::vector<const FrozenTable*> all;
  if (positions_) all.push_back(&*positions_);
  if (token_types_) all.push_back(&*token_types_);
  return all;
}

}  // namespace tokengraft
