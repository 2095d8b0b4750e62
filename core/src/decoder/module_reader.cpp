#include "decoder/module_reader.h"

#include <ATen/ATen.h>

namespace tokengraft {

std::string ModuleReader::stored_name(const std::string& name, const char* ending) const {
  return config.names.stored_prefix() + scope + name + ending;
}

Projection ModuleReader::table(const std::string& name, std::int64_t rows, std::int64_t columns) const {
  const auto tensor = stored_name(name, ".weight");
  return {.module = config.names.prefix + scope + name, .tensor = tensor, .weight = read(tensor, {rows, columns})};
}

Projection ModuleReader::projection(const std::string& name, std::int64_t out, std::int64_t in, bool bias) const {
  auto result = config.names.transposed ? table(name, in, out) : table(name, out, in);
  result.transposed = config.names.transposed;
  if (result.transposed) {
    // A weight that must be converted for each product is read by rows, so it is worth turning once.
    result.weight =
        result.weight.scalar_type() == at::kFloat ? result.weight.t().detach() : result.weight.t().contiguous();
  }
  if (bias) result.bias = read(stored_name(name, ".bias"), {out}).to(dtype);
  return result;
}

Norm ModuleReader::norm(const std::string& name, std::int64_t width, torch::nn::Module& owner,
                        const std::string& role) const {
  const auto vector = [&](const char* ending) {
    return read(stored_name(name, ending), {width}).to(at::promote_types(dtype, at::kFloat));
  };
  Norm result{.centred = config.norm == NormKind::layer, .epsilon = config.norm_epsilon};
  if (config.norm == NormKind::rms) return result;
  const auto weight = config.norm == NormKind::rms_offset ? vector(".weight") + 1 : vector(".weight");
  result.weight = owner.register_parameter(role + "_weight", weight, /*requires_grad=*/false);
  if (result.centred) result.bias = owner.register_parameter(role + "_bias", vector(".bias"), /*requires_grad=*/false);
  return result;
}

}  // namespace tokengraft
