#include "text/tokenizer/models/word_cache.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tokengraft::tokenizing {
namespace {

constexpr std::size_t kLongestWord = 96;
constexpr std::size_t kMaxWords = 250'000;
constexpr std::size_t kMaxListEntries = 1'500'000;
/// A text's runs are found, and then looked up, so many bytes at a time.
constexpr std::size_t kPartBytes = 1024;

constexpr std::string_view kRunEnds = " \t\n\r";

std::uint64_t eight_bytes(const char* first) {
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, first, sizeof bytes);
  return bytes;
}

/// Eight bits, from bytes that are each 0 or 0xFF.
std::uint64_t bit_for_each(std::uint64_t bytes) {
  static_assert(std::endian::native == std::endian::little);
  return (bytes & 0x8040201008040201) * 0x0101010101010101 >> 56;
}

/// A bit for each of 64 bytes that ends a run.
std::uint64_t run_ends(const char* first) {
  using Sixteen = char __attribute__((vector_size(16)));
  std::uint64_t bits = 0;
#pragma GCC unroll 4
  for (std::size_t at = 0; at < 64; at += sizeof(Sixteen)) {
    Sixteen bytes;
    std::memcpy(&bytes, first + at, sizeof bytes);
    const auto ends = (bytes == kRunEnds[0]) | (bytes == kRunEnds[1]) | (bytes == kRunEnds[2]) | (bytes == kRunEnds[3]);
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(ends);
    bits |= (bit_for_each(halves[0]) | bit_for_each(halves[1]) << 8) << at;
  }
  return bits;
}

}  // namespace

inline WordCache::Key WordCache::Key::of(const char* bytes, std::size_t length) {
  static constexpr std::array<std::int64_t, 8> kFilling = {0, 0, 0, 0, -1, -1, -1, -1};
  const char* filling = reinterpret_cast<const char*>(kFilling.data()) + kKeyBytes - std::min(length, kKeyBytes);
  const auto part = [&](std::size_t at) { return eight_bytes(bytes + at) | eight_bytes(filling + at); };
  return {{part(0), part(8), part(16), part(24)}};
}

inline std::uint32_t WordCache::Key::hash() const {
  const auto mixed = (parts[0] + std::rotl(parts[2], 29)) * 0x9E3779B97F4A7C15 +
                     (parts[1] + std::rotl(parts[3], 29)) * 0xC2B2AE3D27D4EB4F;
  return static_cast<std::uint32_t>((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15 >> 32);
}

inline bool WordCache::Key::operator==(const Key& other) const {
  const auto differs = [&](std::size_t i) { return parts[i] ^ other.parts[i]; };
  return (differs(0) | differs(1) | differs(2) | differs(3)) == 0;
}

inline std::uint32_t& WordCache::slot_of(const Key& key) {
  for (std::size_t at = key.hash();; ++at) {
    auto& slot = slots_[at & (slots_.size() - 1)];
    if (slot == 0 || entries_[slot].key == key) return slot;
  }
}

void WordCache::append_list(std::int32_t place, Ids& out) const {
  const auto first = lists_.begin() + place + 1;
  out.insert(out.end(), first, first + lists_[place]);
}

std::int32_t WordCache::keep_list(std::span<const std::int64_t> ids) {
  const auto place = static_cast<std::int32_t>(lists_.size());
  lists_.push_back(static_cast<std::int32_t>(ids.size()));
  for (const auto id : ids) lists_.push_back(static_cast<std::int32_t>(id));
  return place;
}

void WordCache::make_room() {
  if (entries_.size() + long_words_.size() >= kMaxWords || lists_.size() + long_bytes_ / 4 >= kMaxListEntries)
    *this = {};
  if (4 * entries_.size() < slots_.size()) return;
  slots_.assign(2 * slots_.size(), 0);
  if (entries_.size() == entries_.capacity()) entries_.reserve(4 * entries_.size());
  for (std::uint32_t place = 1; place < entries_.size(); ++place) slot_of(entries_[place].key) = place;
}

void WordCache::append_short(const Key& key, std::string_view word, Ids& out, const Encode& encode) {
  if (const auto place = slot_of(key); place != 0) {
    const Entry& known = entries_[place];
    if (known.count > kEntryIds) return append_list(known.ids[0], out);
    for (std::int32_t i = 0; i < known.count; ++i) out.push_back(known.ids[i]);
    return;
  }
  const auto first = out.size();
  encode(word);
  const auto ids = std::span(out).subspan(first);
  make_room();
  slot_of(key) = static_cast<std::uint32_t>(entries_.size());
  Entry& entry = entries_.emplace_back(Entry{.key = key, .count = static_cast<std::int32_t>(ids.size())});
  if (entry.count > kEntryIds) {
    entry.ids[0] = keep_list(ids);
  } else {
    std::ranges::transform(ids, entry.ids.begin(), [](std::int64_t id) { return static_cast<std::int32_t>(id); });
  }
}

void WordCache::append_long(std::string_view word, Ids& out, const Encode& encode) {
  if (word.size() > kLongestWord) return encode(word);
  if (const auto place = long_words_.find(word); place != kAbsent) return append_list(place, out);
  const auto first = out.size();
  encode(word);
  make_room();
  long_words_.set(word, keep_list(std::span(out).subspan(first)));
  long_bytes_ += word.size();
}

void WordCache::append(std::string_view word, Ids& out, const Encode& encode) {
  if (word.size() >= kKeyBytes) return append_long(word, out, encode);
  std::array<char, kKeyBytes> padded{};
  word.copy(padded.data(), word.size());
  append_short(Key::of(padded.data(), word.size()), word, out, encode);
}

// Three loops, of which only the last branches on what it finds. So the CPU fetches many words' entries at once.
std::size_t WordCache::append_first_runs(std::string_view text, Ids& out, const Encode& encode) {
  std::array<char, kPartBytes + 64> bytes;
  const auto size = text.copy(bytes.data(), kPartBytes);
  std::memset(bytes.data() + size, 0, 64);
  if (size == text.size()) bytes[size] = ' ';

  std::array<std::uint16_t, kPartBytes + 2> starts;
  std::size_t runs = 0;
  starts[0] = 0;
  for (std::size_t at = 0; at <= size; at += 64) {
    for (auto ends = run_ends(bytes.data() + at); ends != 0; ends &= ends - 1)
      starts[++runs] = static_cast<std::uint16_t>(at + std::countr_zero(ends) + 1);
  }

  const auto length = [&](std::size_t run) -> std::size_t { return starts[run + 1] - starts[run] - 1; };
  const auto key = [&](std::size_t run) { return Key::of(bytes.data() + starts[run], length(run)); };
  std::array<std::uint32_t, kPartBytes + 1> guesses;
  for (std::size_t run = 0; run < runs; ++run) {
    guesses[run] = slots_[key(run).hash() & (slots_.size() - 1)];
    __builtin_prefetch(&entries_[guesses[run]]);
  }

  // An entry's ids are copied whole, and its count says how many of them stay.
  std::array<std::int32_t, (kPartBytes + 1) * kEntryIds> found;
  for (std::size_t run = 0; run < runs; ++run) {
    auto* end = found.data();
    for (; run < runs && guesses[run] < entries_.size(); ++run) {  // The cache may have started afresh.
      const Entry& entry = entries_[guesses[run]];
      if (entry.key != key(run) || entry.count > kEntryIds) break;
      std::memcpy(end, entry.ids.data(), sizeof entry.ids);
      end += entry.count;
    }
    out.insert(out.end(), found.data(), end);
    if (run == runs) break;
    const auto word = text.substr(starts[run], length(run));
    word.size() < kKeyBytes ? append_short(key(run), word, out, encode) : append_long(word, out, encode);
  }
  return starts[runs];
}

void WordCache::append_runs(std::string_view text, Ids& out, const Encode& encode) {
  while (!text.empty()) {
    auto next = append_first_runs(text, out, encode);
    if (next == 0) {
      next = std::ranges::find_first_of(text, kRunEnds) - text.begin();
      append_long(text.substr(0, next), out, encode);
    }
    text.remove_prefix(std::min(next, text.size()));
  }
}

std::unique_ptr<WordCache> WordCachePool::take() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<WordCache>();
  const auto own = std::ranges::find(idle_, std::this_thread::get_id(), &Idle::last_user);
  if (own != idle_.end()) std::iter_swap(own, idle_.end() - 1);
  auto cache = std::move(idle_.back().cache);
  idle_.pop_back();
  return cache;
}

}  // namespace tokengraft::tokenizing
