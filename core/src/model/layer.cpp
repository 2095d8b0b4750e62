#include "model/layer.h"

#include <algorithm>
#include <iterator>

namespace tokengraft {

DecoderLayer::DecoderLayer(const ModuleReader& reader, std::int64_t index)
    : index_(index), residual_scale_(reader.config.residual_scale), parallel_(reader.config.layers[index].parallel) {
  const auto& config = reader.config.layers[index];
  const auto& names = reader.config.names;
  const auto norm_if = [&](bool present, const std::string& name) {
    return present ? reader.norm(name, reader.config.hidden_size) : nullptr;
  };
  const auto make = [&](const auto& kind) { return make_sublayer(kind, reader, index); };
  mixer_ = {norm_if(config.mixer_norms.input, names.mixer_norm), std::visit(make, config.mixer),
            norm_if(config.mixer_norms.output, names.mixer_output_norm),
            norm_if(config.mixer_norms.sum, names.mixer_sum_norm)};
  feed_forward_ = {norm_if(config.feed_forward_norms.input, names.feed_forward_norm),
                   std::visit(make, config.feed_forward),
                   norm_if(config.feed_forward_norms.output, names.feed_forward_output_norm),
                   norm_if(config.feed_forward_norms.sum, names.feed_forward_sum_norm)};
  if (reader.config.layer_input_size > 0) input_step_.emplace(reader, config.mlp().activation);
  if (config.scaled) scale_ = reader.numbers("layer_scalar", {1}).to(reader.dtype);
}

at::Tensor DecoderLayer::Branch::add_to(const at::Tensor& stream, double scale, const at::Tensor& input,
                                        LayerRun& run) const {
  const auto output = sublayer->forward(input_norm ? run.plan.run(*input_norm, input) : input, run);
  const auto branch = output_norm ? run.plan.run(*output_norm, output).values : output;
  // In bf16, add's own factor rounds a tensor's last elements otherwise than the rest, so the batch would matter.
  const auto sum = stream + (scale == 1 ? branch : branch * scale);
  return sum_norm ? run.plan.run(*sum_norm, sum).values : sum;
}

at::Tensor DecoderLayer::with_additions(at::Tensor hidden, const LayerRun& run) const {
  std::map<std::string, const ResidualAddition*> all;
  for (const auto* hooks : {run.plan.own_hooks.get(), run.plan.hooks()}) {
    if (hooks == nullptr || !hooks->additions.contains(index_)) continue;
    for (const auto& [name, addition] : hooks->additions.at(index_)) all[name] = &addition;
  }
  for (const auto& [name, addition] : all) {
    const auto parts = run.parts_of(hidden);
    hidden = run.by_part([&](std::size_t part, DocumentPlan&) {
      std::any* state = run.caches.empty() ? nullptr : &run.caches[part]->layers[index_].states[name];
      return parts[part] +
             (*addition)(parts[part], parts.size() == 1 ? run.plan.tokens : run.plan.tokens.document(part), state);
    });
  }
  return hidden;
}

at::Tensor DecoderLayer::forward(at::Tensor hidden, const at::Tensor& own_input, LayerRun& run) const {
  hidden = with_additions(std::move(hidden), run);
  auto mixed = mixer_.add_to(hidden, residual_scale_, hidden, run);
  if (!parallel_) hidden = mixed;
  hidden = feed_forward_.add_to(mixed, residual_scale_, hidden, run);
  if (input_step_) hidden = hidden + input_step_->forward(hidden, own_input, run.plan);
  return scale_.defined() ? hidden * scale_ : hidden;
}

std::vector<const FrozenLinear*> DecoderLayer::linears() const {
  auto all = mixer_.sublayer->linears();
  std::ranges::copy(feed_forward_.sublayer->linears(), std::back_inserter(all));
  if (input_step_) all.insert(all.end(), {input_step_->gate.get(), input_step_->output.get()});
  return all;
}

}  // namespace tokengraft
