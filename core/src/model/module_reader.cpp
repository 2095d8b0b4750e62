#include "model/module_reader.h"

#include <algorithm>

#include "tokengraft/core/error.h"

namespace tokengraft {

std::string ModuleReader::stored_name(const std::string& name, const char* ending) const {
  return config.names.stored_prefix + scope + name + ending;
}

at::Tensor ModuleReader::keep(std::string name, const at::Tensor& values) const {
  std::ranges::replace(name, '.', '/');
  return owner.register_parameter(std::move(name), values, /*requires_grad=*/false);
}

void ModuleReader::keep_parts(const std::string& name, const Weight& weight) const {
  if (!weight.is_quantized()) keep(name, weight.stored());
  if (weight.bits() == 0) return;
  keep(name + ".codes", weight.stored());
  keep(name + ".scales", weight.scales());
  if (weight.offsets().defined()) keep(name + ".offsets", weight.offsets());
}

Weight ModuleReader::keep_matrix(const std::string& name, const at::Tensor& matrix) const {
  Weight weight(matrix, quantization);
  keep_parts(name, weight);
  return weight;
}

std::optional<Weight> ModuleReader::quantized(const WeightRequest& request) const {
  auto weight = read_quantized ? read_quantized(request) : std::nullopt;
  if (weight) keep_parts(request.shape.size() > 2 ? concat(request.name, '.', request.index) : request.name, *weight);
  return weight;
}

Weight ModuleReader::rows(const std::string& tensor, std::int64_t rows, std::int64_t columns) const {
  if (auto weight = quantized({.name = tensor, .shape = {rows, columns}, .is_table = true})) return *weight;
  return keep(tensor, read(tensor, {rows, columns}));
}

Projection ModuleReader::table(const std::string& name, std::int64_t rows, std::int64_t columns) const {
  const auto tensor = stored_name(name, ".weight");
  return {config.names.prefix + scope + name, tensor, this->rows(tensor, rows, columns)};
}

std::shared_ptr<const FrozenLinear> ModuleReader::linear(const std::vector<WantedMatrix>& matrices, std::int64_t inputs,
                                                         bool bias) const {
  std::vector<Projection> projections;
  std::vector<at::Tensor> weights;
  std::vector<std::int64_t> sizes;
  for (const auto& [name, outputs] : matrices) {
    if (name.empty()) continue;
    Projection projection{config.names.prefix + scope + name, stored_name(name, ".weight")};
    projection.transposed = config.names.transposed;
    const auto shape = projection.transposed ? std::vector{inputs, outputs} : std::vector{outputs, inputs};
    if (const auto own = quantized({projection.tensor, shape})) {
      projection.weight = *own;
    } else {
      auto weight = read(projection.tensor, shape);
      if (projection.transposed) weight = weight.t().detach();
      // A weight that must be converted each time it is used is read by rows, so it is worth turning once.
      weights.push_back(weight.scalar_type() != at::kFloat ? weight.contiguous() : weight);
      sizes.push_back(outputs);
    }
    if (const auto stored = stored_name(name, ".bias"); bias)
      projection.bias = keep(stored, read(stored, {outputs}).to(dtype));
    projections.push_back(std::move(projection));
  }
  // Side by side in memory, they make one product. The CPU's stay in their files, and another model's lie so already.
  if (weights.size() > 1 && !weights.front().is_cpu() && !weights.front().is_alias_of(weights.back()) &&
      quantization == Quantization::none)
    weights = at::cat(weights).split_with_sizes(sizes);
  auto next = weights.begin();
  for (auto& projection : projections) {
    if (!projection.weight.is_quantized()) projection.weight = keep_matrix(projection.tensor, *next++);
  }
  return std::make_shared<FrozenLinear>(std::move(projections), ops, int8);
}

at::Tensor ModuleReader::numbers(const std::string& name, const std::vector<std::int64_t>& shape) const {
  const auto stored = stored_name(name, "");
  return keep(stored, read(stored, shape).to(at::promote_types(dtype, at::kFloat)));
}

std::shared_ptr<const FrozenValues> ModuleReader::values(const std::string& name,
                                                         const std::vector<std::int64_t>& shape,
                                                         decltype(FrozenValues::prepare) prepare) const {
  const auto stored = numbers(name, shape);
  const auto prepared = prepare(stored);
  auto result = std::make_shared<FrozenValues>(
      FrozenValues{config.names.prefix + scope + name, stored, std::move(prepare), prepared});
  all_values.push_back(result.get());
  return result;
}

std::shared_ptr<const FrozenValues> ModuleReader::taps(const std::string& name, std::int64_t channels,
                                                       std::int64_t count) const {
  return values(name + ".weight", {channels, 1, count},
                [](const at::Tensor& stored) { return stored.squeeze(1).t().contiguous(); });
}

std::shared_ptr<const FrozenNorm> ModuleReader::norm(const std::string& name, std::int64_t size,
                                                     std::optional<NormKind> kind) const {
  kind = kind.value_or(config.norm);
  const auto vector = [&](const char* ending, bool offset) {
    const auto values = read(stored_name(name, ending), {size}).to(at::promote_types(dtype, at::kFloat));
    return keep(stored_name(name, ending), offset ? values + 1 : values);
  };
  auto result =
      std::make_shared<FrozenNorm>(FrozenNorm{.centred = kind == NormKind::layer || kind == NormKind::layer_unbiased,
                                              .epsilon = config.norm_epsilon,
                                              .offset = kind == NormKind::rms_offset,
                                              .ops = ops});
  if (kind == NormKind::rms) return result;
  result->module = config.names.prefix + scope + name;
  result->weight = vector(config.names.gamma_and_beta ? ".gamma" : ".weight", result->offset);
  if (kind == NormKind::layer) result->bias = vector(config.names.gamma_and_beta ? ".beta" : ".bias", false);
  norms.push_back(result.get());
  return result;
}

}  // namespace tokengraft
