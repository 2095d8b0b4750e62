#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "tokengraft/core/string_index.h"

namespace tokengraft::tokenizing {

/// The ids of the words that one thread has met lately, which must be UTF-8. It starts afresh when full, at about
/// 25 MB.
class WordCache {
 public:
  using Ids = std::vector<std::int64_t>;
  /// Appends the ids of a word that is not known.
  using Encode = std::function<void(std::string_view word)>;

  /// Appends the ids of `word` to `out`.
  void append(std::string_view word, Ids& out, const Encode& encode);

  /// The same for each run of `text` between spaces, tabs and line ends.
  void append_runs(std::string_view text, Ids& out, const Encode& encode);

 private:
  static constexpr std::size_t kKeyBytes = 32;
  static constexpr std::int32_t kEntryIds = 7;

  /// A word of under kKeyBytes, and then bytes of 0xFF, which no text has.
  struct Key {
    std::array<std::uint64_t, kKeyBytes / 8> parts{};

    /// Reads kKeyBytes, whatever the length.
    static Key of(const char* bytes, std::size_t length);
    [[nodiscard]] std::uint32_t hash() const;
    bool operator==(const Key& other) const;
  };

  /// All that most words need is in one line of the CPU's cache.
  struct alignas(64) Entry {
    Key key;
    std::array<std::int32_t, kEntryIds> ids{};  ///< If they are more, the first is their place in `lists_`.
    std::int32_t count = 0;
  };

  /// The slot of the key's entry, or the free one that it would take.
  std::uint32_t& slot_of(const Key& key);
  void append_short(const Key& key, std::string_view word, Ids& out, const Encode& encode);
  void append_long(std::string_view word, Ids& out, const Encode& encode);
  /// The runs that end within the first kPartBytes. Returns where the next one starts.
  std::size_t append_first_runs(std::string_view text, Ids& out, const Encode& encode);
  void append_list(std::int32_t place, Ids& out) const;
  std::int32_t keep_list(std::span<const std::int64_t> ids);
  void make_room();

  /// In the order in which they were met, so the common words lie together. The first stands for no word.
  std::vector<Entry> entries_ = {Entry{.count = INT32_MAX}};
  /// Places in `entries_`, by hash: a power of two, at most a quarter full.
  std::vector<std::uint32_t> slots_ = std::vector<std::uint32_t>(1024);
  StringIndex long_words_{0};  ///< Their places in `lists_`.
  std::size_t long_bytes_ = 0;
  std::vector<std::int32_t> lists_;  ///< Each is a count and then its ids.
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
    idle_.push_back({std::this_thread::get_id(), std::move(cache)});
  }

 private:
  struct Idle {
    std::thread::id last_user;
    std::unique_ptr<WordCache> cache;
  };

  /// If it can, the one that this thread had before, which its core may still hold.
  std::unique_ptr<WordCache> take();

  std::mutex mutex_;
  std::vector<Idle> idle_;
};

}  // namespace tokengraft::tokenizing
