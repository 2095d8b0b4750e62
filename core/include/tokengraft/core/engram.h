#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

namespace tokengraft {

/// All that fixes one layer's addresses and arithmetic. Heads run order by order.
struct EngramConfig {
  std::vector<std::int64_t> orders;       ///< Lengths of the n-grams.
  std::vector<std::int64_t> primes;       ///< [heads]: each head's rows. Every order has as many heads.
  std::vector<std::int64_t> multipliers;  ///< [heads, largest order].
  std::int64_t pad_id = 0;                ///< The compressed id that stands before a document's first token.
  std::int64_t head_width = 0;            ///< Of a table row.
  std::int64_t width = 0;                 ///< Of the hidden state.
  bool affine = false;                    ///< Norms have weights, and projections have biases.
  std::int64_t conv_kernel = 0;           ///< 0 for no convolution.

  [[nodiscard]] std::int64_t table_rows() const;
  bool operator==(const EngramConfig&) const = default;
};

/// The sizes that a config is derived from.
struct EngramShape {
  std::vector<std::int64_t> orders = {2, 3};
  std::int64_t heads_per_order = 8;
  std::int64_t rows_per_head = 262144;  ///< Where the search for primes starts.
  std::int64_t head_width = 64;
  std::int64_t width = 0;
};

/// moth's config for the block with index `layer`.
EngramConfig moth_engram_config(const EngramShape& shape, std::int64_t layer);

struct DeepSeekEngramOptions {
  std::int64_t layers = 1;  ///< How many Engram layers the model has; no two share a prime.
  std::int64_t pad_id = 0;  ///< The pad token's compressed id.
  std::uint64_t seed = 0;   ///< Draws the multipliers. For trained weights, replace them with the stored ones.
};

/// DeepSeek's config for each Engram layer, lowest first.
std::vector<EngramConfig> deepseek_engram_configs(const EngramShape& shape, const DeepSeekEngramOptions& options = {});

/// With d = width and e = heads * head_width. Those that the config does not call for stay undefined.
struct EngramWeights {
  at::Tensor table;                  ///< [table_rows, head_width], of any floating dtype, on any device.
  at::Tensor key, value;             ///< [d, e]
  at::Tensor key_bias, value_bias;   ///< [d], if affine.
  at::Tensor key_norm, hidden_norm;  ///< [d], if affine.
  at::Tensor conv;                   ///< [d, 1, conv_kernel]
  at::Tensor conv_norm;              ///< [d], if affine and there is a convolution.
};

inline constexpr auto kEngramWeightNames = std::to_array<std::pair<const char*, at::Tensor EngramWeights::*>>({
    {"table", &EngramWeights::table},
    {"key", &EngramWeights::key},
    {"value", &EngramWeights::value},
    {"key_bias", &EngramWeights::key_bias},
    {"value_bias", &EngramWeights::value_bias},
    {"key_norm", &EngramWeights::key_norm},
    {"hidden_norm", &EngramWeights::hidden_norm},
    {"conv", &EngramWeights::conv},
    {"conv_norm", &EngramWeights::conv_norm},
});

/// Trainable f32 weights whose output is exactly zero, so that an adapter starts from its base model.
EngramWeights untrained_engram_weights(const EngramConfig& config, std::uint64_t seed = 0);

struct EngramOptions {
  /// The table is a mapping that must not be written: it is no parameter, never trains, and keeps its dtype.
  bool read_only_table = false;
  bool table_on_host = false;   ///< `to(device)` leaves the table where it is.
  bool sparse_gradient = true;  ///< The table's gradient holds only the rows that were read.
};

/// What decoding remembers of one sequence in one layer. Default-constructed at its start.
struct EngramState {
  std::vector<std::int64_t> recent_ids;  ///< Compressed, latest first: one fewer than the largest order.
  at::Tensor recent_values;              ///< The convolution's last inputs.
};

/// A hashed n-gram memory (arXiv 2601.07372). Add its output to the residual stream before a block's attention.
/// Parameters are named as the members of EngramWeights.
class EngramImpl : public torch::nn::Module {
 public:
  /// Shares the tensors, and leaves their `requires_grad` as it is. `id_map` is I64 [V]: see compressed_ids.h.
  EngramImpl(EngramConfig config, const at::Tensor& id_map, EngramWeights weights, const EngramOptions& options = {});

  /// `hidden` is [T, d], of any floating dtype, and `ids` is I64 [T]; returns [T, d], without the residual. `lengths`
  /// divides the tokens into documents, which never see each other; empty means one document.
  at::Tensor forward(const at::Tensor& hidden, const at::Tensor& ids, std::span<const std::int64_t> lengths = {}) const;

  /// As `forward`, for the next T tokens of the one document that `state` follows.
  at::Tensor step(const at::Tensor& hidden, const at::Tensor& ids, EngramState& state) const;

  /// The table rows that each token reads: I64 [T, heads], on the CPU.
  [[nodiscard]] at::Tensor addresses(const at::Tensor& ids, std::span<const std::int64_t> lengths = {}) const;

  /// Makes the table trainable and returns it, for an optimiser group of its own. Throws if it is read-only.
  at::Tensor train_table();

  [[nodiscard]] const EngramConfig& config() const { return config_; }
  [[nodiscard]] const EngramWeights& weights() const { return weights_; }
  [[nodiscard]] const at::Tensor& id_map() const { return id_map_; }

  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false) override;
  void to(at::ScalarType dtype, bool non_blocking = false) override;
  void to(at::Device device, bool non_blocking = false) override;

 private:
  at::Tensor run(const at::Tensor& hidden, const at::Tensor& ids, std::span<const std::int64_t> lengths,
                 EngramState& state) const;
  void require_trainable_table() const;
  void convert(std::optional<at::Device> device, std::optional<at::ScalarType> dtype, bool non_blocking);

  EngramConfig config_;
  at::Tensor id_map_;
  EngramWeights weights_;
  EngramOptions options_;
};

TORCH_MODULE(Engram);

}  // namespace tokengraft
