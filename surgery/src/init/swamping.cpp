#include "init/swamping.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "tokengraft/core/trial.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

constexpr const char* kPlainSentences =
    "The train left the station at 7 in the morning, and most of the passengers were asleep. When it reached the "
    "coast, a child asked her father how deep the water was. He did not know.";

bool runs_in_passing(const Checkpoint& model) {
  constexpr std::int64_t kMostBytes = std::int64_t{4} << 30;
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : model.tensors) bytes += tensor.numel() * (tensor.dtype() == DType::BF16 ? 2 : 4);
  return bytes <= kMostBytes;
}

}  // namespace

bool predicts_tokens(const Checkpoint& model) {
  if (model.files.contains("modules.json")) return false;
  const auto names = model.config().value("architectures", OrderedJson::array());
  return names.empty() || std::ranges::any_of(std::array{"LM", "Generation", "PreTraining"}, [&](const char* part) {
           return names.dump().find(part) != std::string::npos;
         });
}

at::Tensor reach_of_rows(const RowSource& head, const at::Tensor& tested) {
  const auto others_in = [&](std::int64_t begin, const at::Tensor& rows) {
    return rows.index_select(0, (~tested.narrow(0, begin, rows.size(0))).nonzero().flatten());
  };
  auto mean = at::zeros({head.width}, at::kFloat);
  auto highest = at::full({head.width}, -INFINITY, at::kFloat);
  auto lowest = -highest;
  for_each_row_block(head, at::kFloat, [&](std::int64_t begin, const at::Tensor& rows) {
    const auto others = others_in(begin, rows);
    if (others.size(0) == 0) return;
    mean += others.sum(0);
    highest = at::maximum(highest, others.amax(0));
    lowest = at::minimum(lowest, others.amin(0));
  });
  mean /= (~tested).sum().clamp_min(1);
  auto widths = at::maximum(highest - mean, mean - lowest);
  widths = widths.clamp_min(1e-3 * widths.max().item<double>());  // Rounding is no reach.
  auto lengths = at::empty({head.rows}, at::kFloat);
  auto reach = at::empty({head.rows}, at::kFloat);
  for_each_row_block(head, at::kFloat, [&](std::int64_t begin, const at::Tensor& rows) {
    auto centred = rows - mean;
    lengths.narrow(0, begin, rows.size(0)).copy_(centred.norm(2, 1));
    reach.narrow(0, begin, rows.size(0)).copy_(centred.abs_().div_(widths).amax(1));
  });
  return at::maximum(reach, lengths / lengths.masked_fill(tested, 0).max());
}

at::Tensor sample_states(const Checkpoint& model) {
  const auto run = [&]() -> at::Tensor {
    if (stored_config(model).encoder) return {};
    const auto decoder = load_model(model);
    auto ids = load_tokenizer(model).encode(kPlainSentences);
    ids.resize(std::min<std::int64_t>({std::ssize(ids), decoder->config().context, 48}));
    const at::NoGradGuard no_grad;
    return decoder->forward(PackedTokens::of(ids)).to(at::kFloat) * decoder->config().logit_scale;
  };
  return runs_in_passing(model) ? unless_refused(run).value_or(at::Tensor()) : at::Tensor();
}

at::Tensor mean_probabilities(const RowSource& head, const at::Tensor& states) {
  auto logits = at::empty({head.rows, states.size(0)}, at::kFloat);
  for_each_row_block(head, at::kFloat, [&](std::int64_t begin, const at::Tensor& rows) {
    logits.narrow(0, begin, rows.size(0)).copy_(rows.mm(states.t()));
  });
  logits.sub_(logits.amax(0)).exp_();
  return logits.div_(logits.sum(0)).mean(1);
}

}  // namespace tokengraft
