#include "model/pass_plan.h"

#include <algorithm>

#include "tokengraft/core/detail/upload.h"

namespace tokengraft {

at::Tensor run_hooked(const FrozenLinear& linear, const LinearInput& input, const Hooks* hooks,
                      const PassOptions& pass) {
  if (hooks == nullptr || !hooks->linears.contains(&linear)) return linear.forward(input.values);
  return hooks->linears.at(&linear).forward(linear, input, pass);
}

at::Tensor run_hooked(const FrozenTable& table, const at::Tensor& ids, const Hooks* hooks) {
  return hooks == nullptr || !hooks->tables.contains(&table) ? table.forward(ids)
                                                             : hooks->tables.at(&table)(table, ids);
}

LinearInput run_hooked(const FrozenNorm& norm, const at::Tensor& input, const Hooks* hooks) {
  return hooks == nullptr || !hooks->norms.contains(&norm) ? norm.forward(input) : hooks->norms.at(&norm)(norm, input);
}

PassPlan::PassPlan(PackedTokens packed, PassOptions options, std::shared_ptr<const Hooks> own, Ops chosen,
                   const at::Tensor& like, Caches caches)
    : tokens(std::move(packed)),
      own_hooks(std::move(own)),
      ops(chosen),
      documents(tokens.lengths, like.device()),
      options_(std::move(options)),
      dtype_(like.scalar_type()),
      positions_(detail::upload(tokens.positions, like.device())) {
  const auto positions = tokens.positions.accessor<std::int64_t, 1>();
  std::int64_t token = 0;
  for (const auto length : tokens.lengths) {
    auto reach = caches.empty() ? 0 : caches[texts_.size()]->text_length;
    for (const auto end = token + length; token < end; ++token) reach = std::max(reach, positions[token] + 1);
    texts_.push_back({length, reach});
  }
}

at::Tensor PassPlan::run(const FrozenExperts& experts, const at::Tensor& input, at::IntArrayRef counts) const {
  if (hooks() == nullptr || !hooks()->experts.contains(&experts)) return experts.forward(input, counts);
  return hooks()->experts.at(&experts)(experts, input, counts);
}

at::Tensor PassPlan::read(const std::shared_ptr<const FrozenValues>& values) const {
  if (!values) return {};
  if (hooks() == nullptr || !hooks()->values.contains(values.get())) return values->prepared;
  return values->prepare(hooks()->values.at(values.get()));
}

const RopeTable& PassPlan::rope_table(const Rope& rope) {
  const auto found = std::ranges::find(rope_tables_, rope, &std::pair<Rope, RopeTable>::first);
  if (found != rope_tables_.end()) return found->second;
  return rope_tables_.emplace_back(rope, RopeTable(rope, positions_, texts_, dtype_)).second;
}

}  // namespace tokengraft
