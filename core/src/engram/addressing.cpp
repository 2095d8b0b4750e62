#include "engram/addressing.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <string_view>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kMaxOrder = 32;
constexpr std::int64_t kMaxHeads = 1 << 14;  ///< In all layers together.
constexpr std::int64_t kMaxRowsPerHead = std::int64_t{1} << 32;
constexpr std::int64_t kMaxWidth = 1 << 20;

void require_within(std::string_view what, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    fail(ErrorKind::usage, "Engram's ", what, " must be from ", least, " to ", most, ", not ", value, ".");
  }
}

void require_valid_orders(const std::vector<std::int64_t>& orders) {
  require_within("number of orders", std::ssize(orders), 1, kMaxOrder);
  for (const auto order : orders) require_within("n-gram order", order, 1, kMaxOrder);
}

std::int64_t prime_above(std::int64_t number) {
  for (++number;; ++number) {
    std::int64_t divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) ++divisor;
    if (number > 1 && divisor * divisor > number) return number;
  }
}

/// A config without multipliers, whose primes are the first above `floor`.
EngramConfig with_primes(const EngramShape& shape, std::int64_t floor) {
  EngramConfig config{.orders = shape.orders, .head_width = shape.head_width, .width = shape.width};
  config.primes.resize(shape.orders.size() * shape.heads_per_order);
  for (auto& prime : config.primes) prime = floor = prime_above(floor);
  return config;
}

void require_valid(const EngramShape& shape, std::int64_t layers) {
  require_valid_orders(shape.orders);
  require_within("heads per order", shape.heads_per_order, 1, kMaxHeads / std::ssize(shape.orders));
  require_within("number of layers", layers, 1, kMaxHeads / std::ssize(shape.orders) / shape.heads_per_order);
  require_within("rows per head", shape.rows_per_head, 1, kMaxRowsPerHead);
}

}  // namespace

std::int64_t EngramConfig::table_rows() const { return std::reduce(primes.begin(), primes.end()); }

std::int64_t largest_order(const EngramConfig& config) { return std::ranges::max(config.orders); }

void require_valid(const EngramConfig& config) {
  require_valid_orders(config.orders);
  const auto heads = std::ssize(config.primes);
  require_within("number of heads", heads, 1, kMaxHeads);
  for (const auto prime : config.primes) require_within("prime", prime, 1, 2 * kMaxRowsPerHead);
  require_within("head width", config.head_width, 1, kMaxWidth);
  require_within("width", config.width, 1, kMaxWidth);
  require_within("convolution kernel", config.conv_kernel, 0, 64);
  if (heads % std::ssize(config.orders) != 0) {
    fail(ErrorKind::mismatch, "Engram has ", heads, " primes, which ", config.orders.size(),
         " orders cannot share evenly.");
  }
  if (std::ssize(config.multipliers) != heads * largest_order(config)) {
    fail(ErrorKind::mismatch, "Engram needs ", largest_order(config), " multipliers for each of ", heads,
         " heads, but has ", config.multipliers.size(), " in all.");
  }
}

EngramConfig moth_engram_config(const EngramShape& shape, std::int64_t layer) {
  require_valid(shape, 1);
  auto config = with_primes(shape, shape.rows_per_head);
  const auto count = std::ssize(config.primes) * largest_order(config);
  const auto drawn = at::randint(1, 1 << 30, {count}, at::detail::createCPUGenerator(1000 + layer), at::kLong);
  for (const auto half : std::span(drawn.const_data_ptr<std::int64_t>(), count))
    config.multipliers.push_back(2 * half + 1);
  require_valid(config);
  return config;
}

std::vector<EngramConfig> deepseek_engram_configs(const EngramShape& shape, const DeepSeekEngramOptions& options) {
  require_valid(shape, options.layers);
  std::mt19937_64 random(options.seed);
  std::vector<EngramConfig> configs;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    auto config = with_primes(shape, configs.empty() ? shape.rows_per_head - 1 : configs.back().primes.back());
    config.pad_id = options.pad_id;
    config.affine = true;
    config.conv_kernel = 4;
    // 39 bits, so that no product with an id below 2^24 overflows.
    std::vector<std::int64_t> shared(largest_order(config));
    for (auto& multiplier : shared) multiplier = static_cast<std::int64_t>(random() >> 25 | 1);
    for (std::size_t head = 0; head < config.primes.size(); ++head) {
      config.multipliers.insert(config.multipliers.end(), shared.begin(), shared.end());
    }
    require_valid(config);
    configs.push_back(std::move(config));
  }
  return configs;
}

at::Tensor hash_ngrams(const EngramConfig& config, std::span<const std::int64_t> id_map,
                       std::span<const std::int64_t> ids, std::span<const std::int64_t> lengths,
                       std::vector<std::int64_t>& recent) {
  const auto span = largest_order(config);
  const auto heads_per_order = config.primes.size() / config.orders.size();
  auto addresses = at::empty({std::ssize(ids), std::ssize(config.primes)}, at::kLong);
  auto* out = addresses.mutable_data_ptr<std::int64_t>();
  auto window = recent;  // Latest first.
  for (const auto& length : lengths) {
    if (&length != lengths.data()) window.clear();
    window.resize(span, config.pad_id);
    for (const auto id : ids.first(length)) {
      if (id < 0 || id >= std::ssize(id_map)) {
        fail(ErrorKind::mismatch, "Token id ", id, " is outside Engram's id map of ", id_map.size(),
             " entries. Extend the map after a vocabulary edit.");
      }
      std::shift_right(window.begin(), window.end(), 1);
      window[0] = id_map[id];
      const auto* multipliers = config.multipliers.data();
      const auto* prime = config.primes.data();
      std::int64_t offset = 0;
      for (const auto order : config.orders) {
        for (std::size_t head = 0; head < heads_per_order; ++head, multipliers += span, offset += *prime++) {
          std::uint64_t mix = 0;
          for (std::int64_t k = 0; k < order; ++k) mix ^= static_cast<std::uint64_t>(window[k]) * multipliers[k];
          // Python's remainder of a signed 64-bit number, which is what both originals compute.
          const auto remainder = static_cast<std::int64_t>(mix) % *prime;
          *out++ = offset + remainder + (remainder < 0 ? *prime : 0);
        }
      }
    }
    ids = ids.subspan(length);
  }
  recent.assign(window.begin(), window.end() - 1);
  return addresses;
}

}  // namespace tokengraft
