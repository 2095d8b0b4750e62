#include "model/key_store.h"

#include <algorithm>

#include <ATen/ATen.h>

namespace tokengraft {
namespace {

/// A store that has borrowed cannot lend its own tokens, so it copies a few rather than borrow them.
constexpr std::int64_t kLeastBorrowed = 16;

KeysValues first_of(const KeysValues& set, std::int64_t tokens) {
  return {set.keys.narrow(0, 0, tokens), set.values.narrow(0, 0, tokens)};
}

}  // namespace

void KeyStore::move_to_new_slots(const at::Tensor& like, std::int64_t tokens, std::int64_t window) {
  // Stores that borrow are many, and most are short-lived.
  auto capacity = tokens + std::max<std::int64_t>(tokens / 4, borrowed_count() > 0 ? 4 : 64);
  if (window > 0) capacity = std::min(capacity, window);
  for (at::Tensor* slots : {&slots_.keys, &slots_.values}) {
    // On the CPU a head's tokens lie together, as attention reads them. A GPU copies and joins whole tokens.
    auto grown = like.is_cpu() ? at::empty({like.size(1), capacity, like.size(2)}, like.options()).transpose(0, 1)
                               : at::empty({capacity, like.size(1), like.size(2)}, like.options());
    if (kept_ > 0) grown.narrow(0, 0, kept_).copy_(slots->narrow(0, 0, kept_));
    *slots = std::move(grown);
  }
}

void KeyStore::append(const KeysValues& added, std::int64_t window, SlotCopies* later) {
  const auto count = added.keys.size(0);
  const auto kept = window > 0 ? std::min(seen_ + count, window) : seen_ + count;
  if (!slots_.keys.defined() || slots_.keys.size(0) < kept) move_to_new_slots(added.keys, kept, window);
  // Token n of the document has slot n mod `kept`, so this takes two turns at most.
  for (auto first = std::max<std::int64_t>(count - kept, 0); first < count;) {
    const auto slot = (seen_ + first) % kept;
    const auto run = std::min(count - first, kept - slot);
    for (const auto part : {&KeysValues::keys, &KeysValues::values}) {
      auto to = (slots_.*part).narrow(0, slot, run);
      auto from = run == count ? added.*part : (added.*part).narrow(0, first, run);
      if (later == nullptr) {
        to.copy_(from);
      } else {
        later->to.push_back(std::move(to));
        later->from.push_back(std::move(from));
      }
    }
    first += run;
  }
  window_ = window;
  seen_ += count;
  kept_ = kept;
}

KeysValues KeyStore::in_any_order() const {
  if (kept_ == 0) return {};
  return first_of(slots_, kept_);
}

KeysValues KeyStore::in_order() const {
  if (seen_ == kept_) return in_any_order();
  const auto shift = -(seen_ % kept_);
  return {slots_.keys.roll(shift, 0), slots_.values.roll(shift, 0)};
}

std::int64_t KeyStore::bytes() const {
  const auto bytes_of = [](const at::Tensor& keys) { return keys.defined() ? keys.nbytes() : 0; };
  return 2 * static_cast<std::int64_t>(bytes_of(borrowed_.keys) + bytes_of(in_any_order().keys));
}

void KeyStore::cut(std::int64_t tokens) {
  if (tokens < borrowed_count()) borrowed_ = first_of(borrowed_, tokens);
  seen_ = kept_ = std::min(kept_, tokens - borrowed_count());
}

KeyStore KeyStore::cut_copy(std::int64_t tokens, bool may_borrow) const {
  auto view = *this;
  view.cut(tokens);
  KeyStore copy;
  copy.borrowed_ = view.borrowed_;
  // A ring would write over what it has lent.
  if (may_borrow && window_ == 0 && borrowed_count() == 0 && view.kept_ >= kLeastBorrowed) {
    copy.borrowed_ = view.in_any_order();
  } else if (view.kept_ > 0) {
    copy.append(view.in_any_order(), window_);
  }
  return copy;
}

KeyStore KeyStore::copy() const {
  auto made = *this;
  if (slots_.keys.defined()) made.move_to_new_slots(slots_.keys, kept_, window_);
  return made;
}

KeyStore KeyStore::borrower() const {
  KeyStore made;
  made.borrowed_ = kept_ > 0 ? in_order() : borrowed_;
  if (kept_ == 0 || borrowed_count() == 0) return made;
  const auto joined = [](const at::Tensor& first, const at::Tensor& second) {
    return at::cat({first.transpose(0, 1), second.transpose(0, 1)}, 1).transpose(0, 1);
  };
  made.borrowed_ = {joined(borrowed_.keys, made.borrowed_.keys), joined(borrowed_.values, made.borrowed_.values)};
  return made;
}

KeysValues KeyStore::remember(const KeysValues& added, std::int64_t window, SlotCopies* later) {
  if (const auto reach = std::max<std::int64_t>(window - 1 - seen_, 0); window > 0 && borrowed_count() > reach) {
    borrowed_ = reach == 0
                    ? KeysValues{}
                    : KeysValues{borrowed_.keys.narrow(0, -reach, reach), borrowed_.values.narrow(0, -reach, reach)};
  }
  if (kept_ == 0) {
    append(added, window, later);
    return added;
  }
  if (window == 0 || added.keys.size(0) == 1) {
    append(added, window, later);
    return in_any_order();
  }
  // The ring is about to lose keys that the first of these queries still see.
  const auto earlier = in_order();
  KeysValues all{at::cat({earlier.keys, added.keys}), at::cat({earlier.values, added.values})};
  append(added, window, later);
  return all;
}

}  // namespace tokengraft
