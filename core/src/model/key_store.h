#pragma once

#include "ops/attention.h"

namespace tokengraft {

/// Copies into stores that are yet to be made.
struct SlotCopies {
  std::vector<at::Tensor> to;
  std::vector<at::Tensor> from;
};

/// The keys and values that one layer has seen: all of them, or the last few in a ring.
class KeyStore {
 public:
  /// Adds to the store, and returns the keys that the added tokens' queries may need. It keeps the last `window`
  /// tokens; 0 keeps all. Every call must give the same window. With `later`, the caller must make those copies
  /// before it reads the result or uses the store again.
  KeysValues remember(const KeysValues& added, std::int64_t window, SlotCopies* later);

  [[nodiscard]] std::int64_t bytes() const;

  [[nodiscard]] bool holds_all() const { return seen_ == kept_; }

  /// For a store that holds all: each keeps the first `tokens` at most. With
  /// `may_borrow`, the copy may refer to some instead of holding them.
  void cut(std::int64_t tokens);
  [[nodiscard]] KeyStore cut_copy(std::int64_t tokens, bool may_borrow) const;

  /// Each goes on apart from this store. A borrower refers to all its keys, so this one must take no more.
  [[nodiscard]] KeyStore copy() const;
  [[nodiscard]] KeyStore borrower() const;

  /// The first tokens, if another store holds them; else undefined. `remember` leaves them out, and
  /// drops those that its window has passed.
  [[nodiscard]] const KeysValues& borrowed() const { return borrowed_; }

 private:
  void move_to_new_slots(const at::Tensor& like, std::int64_t tokens, std::int64_t window);
  void append(const KeysValues& added, std::int64_t window, SlotCopies* later = nullptr);
  [[nodiscard]] KeysValues in_order() const;
  /// As it lies in the ring: never a copy.
  [[nodiscard]] KeysValues in_any_order() const;

  [[nodiscard]] std::int64_t borrowed_count() const { return borrowed_.keys.defined() ? borrowed_.keys.size(0) : 0; }

  KeysValues borrowed_;
  KeysValues slots_;
  std::int64_t window_ = 0;
  std::int64_t seen_ = 0;
  std::int64_t kept_ = 0;
};

}  // namespace tokengraft
