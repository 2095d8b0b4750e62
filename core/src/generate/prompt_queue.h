#pragma once

#include <map>
#include <memory>

#include "tokengraft/core/generation.h"

namespace tokengraft {

/// The prompts that are yet to be read. With `shares`, one that begins as another does waits for that one's cache.
class PromptQueue {
 public:
  struct Entry {
    std::size_t prompt = 0;
    std::int64_t shared = 0;  ///< So many of its first tokens are those of `donor`. Never all.
    std::shared_ptr<const KvCache> donor;

    /// How many of those it can take, and a cache that holds them.
    [[nodiscard]] std::int64_t copied() const;
    [[nodiscard]] std::shared_ptr<KvCache> first_cache() const;
  };

  PromptQueue(std::span<const Prompt> prompts, bool shares);

  /// Null if all that are left wait.
  [[nodiscard]] const Entry* next() const { return ready_.empty() ? nullptr : &ready_.begin()->second; }
  void pop() { ready_.erase(ready_.begin()); }

  void note_read(std::size_t prompt, const std::shared_ptr<const KvCache>& cache);

 private:
  /// By their places in the order of their ids, which keeps few donors alive at a time.
  using Entries = std::map<std::size_t, Entry>;

  Entries ready_;
  std::map<std::size_t, Entries> waiting_;  ///< By the prompt that they wait for.
};

}  // namespace tokengraft
