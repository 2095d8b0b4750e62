#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "tokengraft/core/string_index.h"

namespace tokengraft::tokenizing {

/// The ids of the words that one thread has met lately. It starts afresh when full, at about 25 MB.
class WordCache {
 public:
  /// Appends the word's ids to `out`. If it is not known, `encode()` must do that.
  template <class Encode>
  void append(std::string_view word, std::vector<std::int64_t>& out, const Encode& encode) {
    if (recall(word, out)) return;
    const auto first = out.size();
    encode();
    remember(word, std::span(out).subspan(first));
  }

 private:
  bool recall(std::string_view word, std::vector<std::int64_t>& out) const {
    const auto at = word.size() <= kLongestWord ? index_.find(word) : kAbsent;
    if (at == kAbsent) return false;
    for (const auto id : std::span(ids_).subspan(at + 1, ids_[at])) out.push_back(id);
    return true;
  }

  void remember(std::string_view word, std::span<const std::int64_t> ids) {
    if (word.size() > kLongestWord) return;
    if (index_.size() >= kMaxWords || ids_.size() + key_bytes_ / 4 >= kMaxEntries) *this = {};
    const auto at = static_cast<std::int32_t>(ids_.size());
    ids_.push_back(static_cast<std::int32_t>(ids.size()));
    for (const auto id : ids) ids_.push_back(static_cast<std::int32_t>(id));
    index_.set(word, at);
    key_bytes_ += word.size();
  }

  static constexpr std::size_t kLongestWord = 96;
  static constexpr std::size_t kMaxWords = 250'000;
  static constexpr std::size_t kMaxEntries = 3'000'000;

  StringIndex index_{0};
  std::vector<std::int32_t> ids_;  ///< For each word, a count and then its ids.
  std::size_t key_bytes_ = 0;
};

/// Lends each thread a cache of its own, so that look-ups take no lock.
class WordCachePool {
 public:
  /// Calls `use(cache)`. If that throws, the cache is dropped.
  template <class Use>
  void lend(Use use) {
    auto cache = take();
    use(*cache);
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(cache));
  }

 private:
  std::unique_ptr<WordCache> take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<WordCache>();
    auto cache = std::move(idle_.back());
    idle_.pop_back();
    return cache;
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<WordCache>> idle_;
};

}  // namespace tokengraft::tokenizing
