#include "ops/delta_rule.h"

#include <limits>

#include "ops/cpu/cpu_delta_rule.h"
#include "ops/cpu/token_kernels.h"

namespace tokengraft {
namespace {

/// The plain version takes this many tokens at a time, in matrix products. It is a power of two.
constexpr std::int64_t kChunk = 64;

/// The inverse of 1 + x, for a strictly lower triangular x, by blocks of twice the size in each round. With D the
/// inverse of the diagonal blocks and C what joins them in pairs, that of the pairs is D - D C D.
at::Tensor inverse_of_one_plus(const at::Tensor& x) {
  const auto size = x.size(-1);
  const auto index = at::arange(size, x.options().dtype(at::kLong));
  const auto distance = index.unsqueeze(1).bitwise_xor(index);
  auto inverse = (distance == 0).to(x.dtype()).expand_as(x);
  for (std::int64_t block = 1; block < size; block *= 2)
    inverse = inverse - inverse.matmul(x * ((distance >= block) & (distance < 2 * block))).matmul(inverse);
  return inverse;
}

/// Tensors are [documents, heads, tokens, size], and so is the result.
at::Tensor delta_rule_of_batch(const DeltaInput& batch, DocumentPlan& plan, at::Tensor& state) {
  const auto tokens = batch.keys.size(2);
  const auto size = std::min(kChunk, tokens);
  // Padding has no strength and no decay, so it leaves the state as it is.
  const auto chunked = [&](const at::Tensor& x) {
    return at::constant_pad_nd(x, {0, 0, 0, (size - tokens % size) % size}).unflatten(2, {-1, size});
  };
  const auto queries = chunked(batch.queries);
  const auto keys = chunked(batch.keys);
  const auto strengths = chunked(batch.strengths);
  const auto since_start = chunked(batch.log_decays).cumsum(3);
  const auto& causal = plan.mask(size, size, 0);
  const auto between =
      (since_start - since_start.mT()).masked_fill(~causal, -std::numeric_limits<float>::infinity()).exp();
  const auto until_end = since_start.narrow(3, -1, 1);

  // What each token writes is `own`, less `recalled` times the state at its chunk's start.
  const auto solver = inverse_of_one_plus(keys.matmul(keys.mT()) * between * strengths * ~causal.mT()) * strengths.mT();
  const auto own = solver.matmul(chunked(batch.values)).unbind(2);
  const auto recalled = solver.matmul(keys * since_start.exp()).unbind(2);
  const auto within = (queries.matmul(keys.mT()) * between).unbind(2);
  const auto reading = (queries * since_start.exp()).unbind(2);
  const auto writing = (keys * (until_end - since_start).exp()).mT().unbind(2);
  const auto fading = until_end.exp().unbind(2);

  std::vector<at::Tensor> results;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const auto written = own[i] - recalled[i].matmul(state);
    results.push_back(reading[i].matmul(state) + within[i].matmul(written));
    state = state * fading[i] + writing[i].matmul(written);
  }
  return at::cat(results, 2).narrow(2, 0, tokens);
}

}  // namespace

at::Tensor delta_rule(const DeltaInput& input, DocumentPlan& plan, at::Tensor* state, Ops ops) {
  const auto heads = input.values.size(1);
  const std::array shape{heads, input.keys.size(2), input.values.size(2)};
  if (state != nullptr && !state->defined()) *state = input.values.new_zeros(shape);
  if (suits_kernels(ops, input.values))
    return cpu_delta_rule(input, plan.lengths(), state != nullptr ? *state : at::Tensor());

  const auto for_each_head = [&](const at::Tensor& x) {
    return x.unsqueeze(2).expand({-1, -1, heads / x.size(1), -1}).flatten(1, 2);
  };
  const auto queries = for_each_head(input.queries);
  const auto keys = for_each_head(input.keys);
  std::vector<at::Tensor> results;
  for (const auto& group : plan.groups()) {
    auto carried = state != nullptr ? *state : input.values.new_zeros(shape);
    const DeltaInput batch{group.batched(queries), group.batched(keys), group.batched(input.values),
                           group.batched(input.log_decays.unsqueeze(2)), group.batched(input.strengths.unsqueeze(2))};
    results.push_back(delta_rule_of_batch(batch, plan, carried));
    if (state != nullptr) *state = carried[0];
  }
  return plan.unbatched(results);
}

}  // namespace tokengraft
