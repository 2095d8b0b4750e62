#include "llopa/layout.h"

#include <algorithm>

#include <ATen/ATen.h>

namespace tokengraft {
namespace {

/// Rows [begin, end) of the input.
struct Rows {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

bool is_kept(TokenPart part, SystemPrefill mode) {
  return part == TokenPart::bos ? mode != SystemPrefill::no_bos_system
                                : part == TokenPart::system && mode == SystemPrefill::full;
}

/// A document that was cut inside a turn starts with the rest of it.
std::vector<Rows> turns_of(Rows document, std::span<const TokenPart> parts) {
  std::vector<Rows> turns;
  for (auto row = document.begin; row < document.end; ++row) {
    if (!is_in_turn(parts[row])) continue;
    if (parts[row] == TokenPart::turn_start || turns.empty() || turns.back().end != row) turns.push_back({row, row});
    ++turns.back().end;
  }
  return turns;
}

struct Builder {
  const Llopa& llopa;
  at::TensorAccessor<std::int64_t, 1> ids;
  at::TensorAccessor<std::int64_t, 1> positions;
  std::span<const TokenPart> parts;
  std::vector<LlopaLayout> layouts;

  /// Adds a lower document, with the slots before `slots_at`. Returns its first row.
  std::int64_t add_lower(Rows document, std::int64_t slots_at) {
    if (layouts.empty() || layouts.back().lower.size() >= ids.size(0)) layouts.emplace_back();
    auto& lower = layouts.back().lower;
    const auto first = lower.size();
    const auto slots = llopa.slot_count();
    for (auto row = document.begin; row < document.end; ++row) {
      for (std::int64_t slot = 0; row == slots_at && slot < slots; ++slot)
        lower.add(~slot, std::max<std::int64_t>(positions[row] - slots + slot, 0), ids.size(0));
      lower.add(ids[row], positions[row], row);
    }
    lower.lengths.push_back(lower.size() - first);
    return first;
  }

  /// `first` is the row of `lower` at which the turn's document starts.
  void add_upper(Rows document, Rows turn, std::int64_t first) {
    auto& layout = layouts.back();
    const auto start = layout.upper.size();
    const auto take = [&](std::int64_t shifted_row) {
      const auto source = first + shifted_row - document.begin;
      layout.upper.add(layout.lower.ids[source], layout.lower.positions[source], source);
    };
    for (auto row = document.begin; row < turn.begin && is_kept(parts[row], llopa.system_prefill()); ++row) take(row);
    for (std::int64_t slot = 0; slot < llopa.slot_count(); ++slot) take(turn.begin + slot);
    for (auto row = turn.begin; row < turn.end; ++row) {
      layout.turn_rows.push_back(layout.upper.size());
      layout.turn_places.push_back(row);
      take(row + llopa.slot_count());
    }
    layout.upper.lengths.push_back(layout.upper.size() - start);
  }

  void add_document(Rows document) {
    const auto turns = turns_of(document, parts);
    std::int64_t first = 0;
    for (const auto& turn : turns) {
      if (llopa.slot_count() > 0) {
        first = add_lower({document.begin, turn.end}, turn.begin);
      } else if (&turn == &turns.front()) {
        first = add_lower(document, turn.begin);
      }
      add_upper(document, turn, first);
    }
  }
};

}  // namespace

void TokenList::add(std::int64_t id, std::int64_t position, std::int64_t source) {
  ids.push_back(id);
  positions.push_back(position);
  sources.push_back(source);
}

PackedTokens TokenList::packed() const { return {at::tensor(ids), at::tensor(positions), lengths}; }

PackedTokens TokenList::packed(std::int64_t begin, std::int64_t end) const {
  const auto part = [&](at::IntArrayRef list) { return at::tensor(list.slice(begin, end - begin)); };
  return {part(ids), part(positions), {end - begin}};
}

std::vector<LlopaLayout> lay_out(const Llopa& llopa, const PackedTokens& tokens, std::span<const TokenPart> parts) {
  Builder builder{llopa, tokens.ids.accessor<std::int64_t, 1>(), tokens.positions.accessor<std::int64_t, 1>(), parts};
  std::int64_t begin = 0;
  for (const auto length : tokens.lengths) {
    builder.add_document({begin, begin + length});
    begin += length;
  }
  return std::move(builder.layouts);
}

}  // namespace tokengraft
