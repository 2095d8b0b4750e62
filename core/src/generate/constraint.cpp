#include "generate/constraint.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/replaced_rows.h"
#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

/// To gather a row and multiply it costs about as much as to multiply so many where they lie.
constexpr std::int64_t kGatherCost = 4;

}  // namespace

Constraint cycle_through(const std::vector<std::pair<std::int64_t, std::int64_t>>& ranges, std::int64_t vocab_size,
                         const std::vector<std::int64_t>& end_ids) {
  if (ranges.empty()) fail(ErrorKind::usage, "`cycle` needs at least one range of ids.");
  std::vector<std::vector<std::int64_t>> places;
  for (const auto& [first, last] : ranges) {
    const auto name = concat("The range ", first, '-', last, " of `cycle`");
    if (first > last) fail(ErrorKind::usage, name, " is empty.");
    if (first < 0 || last >= vocab_size)
      fail(ErrorKind::usage, name, " goes past the table: the model has ids from 0 to ", vocab_size - 1, ".");
    auto& ids = places.emplace_back();
    for (auto id = first; id <= last; ++id) {
      if (std::ranges::count(end_ids, id) == 0) ids.push_back(id);
    }
    if (ids.empty()) fail(ErrorKind::usage, name, " holds only end tokens.");
  }
  const auto next = [places = std::move(places), end_ids](std::size_t, std::span<const std::int64_t> reply) {
    const auto place = reply.size() % places.size();
    auto ids = places[place];
    if (place == 0 && !reply.empty()) ids.insert(ids.end(), end_ids.begin(), end_ids.end());
    return ids;
  };
  return {.next = next, .frame = std::ssize(ranges)};
}

std::vector<std::int64_t> allowed_after(const GenerationJob& job, std::size_t prompt,
                                        std::span<const std::int64_t> reply) {
  auto ids = job.options.constraint.next(prompt, reply);
  if (!std::ranges::is_sorted(ids)) std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  for (const auto barred : job.options.sampling.barred_ids) std::erase(ids, barred);
  if (ids.empty()) {
    fail(ErrorKind::usage, "No id is allowed as token ", reply.size() + 1, " of the reply to prompt ", prompt + 1,
         ". To end a reply, allow an end id.");
  }
  if (const auto rows = job.model.config().vocab_size; ids.front() < 0 || ids.back() >= rows) {
    fail(ErrorKind::usage, "Id ", ids.front() < 0 ? ids.front() : ids.back(),
         " is allowed, but the model has ids from 0 to ", rows - 1, ".");
  }
  return ids;
}

at::Tensor logits_among(const Decoder& model, const at::Tensor& hidden, at::IntArrayRef ids,
                        const AdapterChoice& adapter) {
  const auto places = detail::upload(ids, hidden.device());
  const auto pass = model.pinned({adapter});
  const auto& hooks = *pass.adapter.hooks();
  const bool is_hooked = hooks && hooks->linears.contains(&model.head());
  const auto* replaced = is_hooked ? hooks->linears.at(&model.head()).forward.target<detail::ReplacedRows>() : nullptr;
  if ((is_hooked && replaced == nullptr) || std::ssize(ids) * kGatherCost > model.config().vocab_size)
    return model.logits(hidden, pass).index_select(1, places);

  auto some = model.head().projections().front();
  const auto stored = some.weight.rows(places).to(hidden.dtype());
  some.weight = (is_hooked ? replaced->rows(places, stored) : stored).contiguous();
  if (some.bias.defined()) some.bias = some.bias.index_select(0, places);
  const FrozenLinear head({some}, model.ops());
  const auto stand_in = std::make_shared<Hooks>(Hooks{&model});
  stand_in->linears[&model.head()].forward = [&](const FrozenLinear&, const LinearInput& input, const PassOptions&) {
    return head.forward(input.values);
  };
  return model.logits(hidden, {stand_in});
}

}  // namespace tokengraft
