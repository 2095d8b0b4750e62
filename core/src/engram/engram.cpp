#include "tokengraft/core/engram.h"

#include <cmath>
#include <string>
#include <utility>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/error.h"

#include "engram/addressing.h"

namespace tokengraft {
namespace {

constexpr double kGateNormEpsilon = 0x1p-23;
constexpr double kConvNormEpsilon = 1e-5;

enum class Start : std::uint8_t { normal, fan_in, zeros, ones };

struct Slot {
  std::string name;
  at::Tensor EngramWeights::* member;
  std::vector<std::int64_t> shape;
  bool needed;
  Start start;
};

std::vector<Slot> slots_of(const EngramConfig& config) {
  require_valid(config);
  const auto d = config.width;
  const auto e = std::ssize(config.primes) * config.head_width;
  const bool conv = config.conv_kernel > 0;
  return {{"table", &EngramWeights::table, {config.table_rows(), config.head_width}, true, Start::normal},
          {"key", &EngramWeights::key, {d, e}, true, Start::fan_in},
          {"value", &EngramWeights::value, {d, e}, true, Start::zeros},
          {"key_bias", &EngramWeights::key_bias, {d}, config.affine, Start::zeros},
          {"value_bias", &EngramWeights::value_bias, {d}, config.affine, Start::zeros},
          {"key_norm", &EngramWeights::key_norm, {d}, config.affine, Start::ones},
          {"hidden_norm", &EngramWeights::hidden_norm, {d}, config.affine, Start::ones},
          {"conv", &EngramWeights::conv, {d, 1, config.conv_kernel}, conv, Start::zeros},
          {"conv_norm", &EngramWeights::conv_norm, {d}, conv && config.affine, Start::ones}};
}

void require_fit(const Slot& slot, const at::Tensor& tensor) {
  if (tensor.defined() != slot.needed) {
    fail(ErrorKind::mismatch, "Engram's config ", slot.needed ? "needs" : "has no place for", " the tensor '",
         slot.name, "'.");
  }
  if (slot.needed && (tensor.sizes() != slot.shape || !tensor.is_floating_point())) {
    fail(ErrorKind::mismatch, "Engram's '", slot.name, "' must be floats of shape ", at::IntArrayRef(slot.shape),
         ", but is ", tensor.scalar_type(), " ", tensor.sizes(), ".");
  }
}

at::Tensor host_ids(const at::Tensor& ids, const char* what) {
  if (!ids.defined() || ids.dim() != 1 || ids.scalar_type() != at::kLong) {
    fail(ErrorKind::usage, "Engram's ", what, " must be a vector of 64-bit integers.");
  }
  return ids.cpu().contiguous();
}

std::span<const std::int64_t> span_of(const at::Tensor& ids) {
  return {ids.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(ids.numel())};
}

at::Tensor addresses_of(const EngramImpl& module, const at::Tensor& ids, std::span<const std::int64_t> lengths,
                        std::vector<std::int64_t>& recent) {
  const auto on_host = host_ids(ids, "ids");
  const auto count = on_host.numel();
  if (lengths.empty()) lengths = {&count, 1};
  auto left = count;
  for (const auto length : lengths) left = length < 0 || left < 0 ? -1 : left - length;
  if (left != 0)
    fail(ErrorKind::mismatch, "Engram was given ", count, " ids, which its documents' lengths do not add up to.");
  return hash_ngrams(module.config(), span_of(module.id_map()), span_of(on_host), lengths, recent);
}

at::Tensor rms(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  return at::rms_norm(x, {x.size(-1)}, weight.defined() ? std::optional(weight) : std::nullopt, epsilon);
}

/// How many tokens of its own document precede each token: I64 [T, 1].
at::Tensor places_in_documents(std::span<const std::int64_t> lengths, std::int64_t count) {
  auto places = at::empty({count, 1}, at::kLong);
  auto* out = places.mutable_data_ptr<std::int64_t>();
  for (const auto length : lengths) {
    for (std::int64_t place = 0; place < length; ++place) *out++ = place;
  }
  return places;
}

/// Depthwise and causal, as a sum of shifted copies of `x`, so that each can be cut at a document's start.
/// `recent` holds the rows before `x`, and is left holding those before the next.
at::Tensor convolve(const at::Tensor& x, const at::Tensor& kernel, std::int64_t dilation,
                    std::span<const std::int64_t> lengths, at::Tensor& recent) {
  const auto count = x.size(0);
  const auto taps = kernel.squeeze(1).t().contiguous().unbind();
  const auto reach = (std::ssize(taps) - 1) * dilation;
  if (recent.defined() && recent.sizes() != at::IntArrayRef{reach, x.size(1)}) {
    fail(ErrorKind::mismatch, "This Engram state belongs to another module.");
  }
  const auto padded = at::cat({recent.defined() ? recent : x.new_zeros({reach, x.size(1)}), x});
  const auto places = lengths.size() > 1 ? places_in_documents(lengths, count).to(x.device()) : at::Tensor();
  auto sum = x * taps.back();
  for (std::int64_t tap = 0; tap + 1 < std::ssize(taps); ++tap) {
    auto earlier = padded.narrow(0, tap * dilation, count);
    if (places.defined()) earlier = earlier.masked_fill(places < reach - tap * dilation, 0);
    sum = at::addcmul(sum, earlier, taps[tap]);
  }
  recent = padded.detach().narrow(0, count, reach).clone();
  return sum;
}

}  // namespace

EngramWeights untrained_engram_weights(const EngramConfig& config, std::uint64_t seed) {
  const auto generator = at::detail::createCPUGenerator(seed);
  EngramWeights weights;
  for (const auto& slot : slots_of(config)) {
    if (!slot.needed) continue;
    auto tensor = at::empty(slot.shape, at::kFloat);
    if (slot.start == Start::zeros || slot.start == Start::ones) {
      tensor.fill_(slot.start == Start::ones ? 1 : 0);
    } else {
      tensor.normal_(0, slot.start == Start::normal ? 1 : 1 / std::sqrt(slot.shape.back()), generator);
    }
    weights.*slot.member = tensor.requires_grad_();
  }
  return weights;
}

EngramImpl::EngramImpl(EngramConfig config, const at::Tensor& id_map, EngramWeights weights,
                       const EngramOptions& options)
    : config_(std::move(config)), id_map_(host_ids(id_map, "id map")), weights_(std::move(weights)), options_(options) {
  for (const auto& slot : slots_of(config_)) {
    const auto& tensor = weights_.*slot.member;
    require_fit(slot, tensor);
    const bool read_only = slot.member == &EngramWeights::table && options_.read_only_table;
    if (slot.needed && !read_only) register_parameter(slot.name, tensor, tensor.requires_grad());
  }
  if (weights_.table.requires_grad()) require_trainable_table();
}

at::Tensor EngramImpl::forward(const at::Tensor& hidden, const at::Tensor& ids,
                               std::span<const std::int64_t> lengths) const {
  EngramState state;
  return run(hidden, ids, lengths, state);
}

at::Tensor EngramImpl::step(const at::Tensor& hidden, const at::Tensor& ids, EngramState& state) const {
  auto next = state;
  auto output = run(hidden, ids, {}, next);
  state = std::move(next);
  return output;
}

at::Tensor EngramImpl::addresses(const at::Tensor& ids, std::span<const std::int64_t> lengths) const {
  std::vector<std::int64_t> recent;
  return addresses_of(*this, ids, lengths, recent);
}

at::Tensor EngramImpl::run(const at::Tensor& hidden, const at::Tensor& ids, std::span<const std::int64_t> lengths,
                           EngramState& state) const {
  const auto& w = weights_;
  if (w.table.requires_grad()) require_trainable_table();
  const auto rows = addresses_of(*this, ids, lengths, state.recent_ids);
  const auto count = rows.size(0);
  if (hidden.sizes() != at::IntArrayRef{count, config_.width} || hidden.device() != w.key.device()) {
    fail(ErrorKind::mismatch, "Engram needs a hidden state of shape [", count, ", ", config_.width, "] on ",
         w.key.device(), ", but was given ", hidden.sizes(), " on ", hidden.device(), ".");
  }
  // An optimiser that steps by rows asks for a sparse gradient by leaving one.
  const bool sparse = options_.sparse_gradient || (w.table.is_leaf() && w.table.grad().is_sparse());
  const auto memory = at::embedding(w.table, rows.to(w.table.device()), -1, false, sparse)
                          .flatten(1)
                          .to(w.key.device(), w.key.scalar_type());
  const auto query = rms(hidden.to(w.key.scalar_type()), w.hidden_norm, kGateNormEpsilon);
  const auto key = rms(detail::chosen_linear(memory, w.key, w.key_bias), w.key_norm, kGateNormEpsilon);
  const auto score = (query * key).sum(-1, true) / std::sqrt(config_.width);
  const auto gate = at::sigmoid(score.abs().clamp_min(1e-6).sqrt() * score.sign());
  auto output = gate * detail::chosen_linear(memory, w.value, w.value_bias);
  if (w.conv.defined()) {
    const auto normed = rms(output, w.conv_norm, kConvNormEpsilon);
    output = output + at::silu(convolve(normed, w.conv, largest_order(config_), lengths, state.recent_values));
  }
  return output.to(hidden.scalar_type());
}

void EngramImpl::require_trainable_table() const {
  if (options_.read_only_table) {
    fail(ErrorKind::usage,
         "This Engram table is a read-only mapping, and cannot be trained. Load it into memory: leave out low-memory "
         "mode.");
  }
}

at::Tensor EngramImpl::train_table() {
  require_trainable_table();
  return weights_.table.requires_grad_();
}

void EngramImpl::to(at::Device device, at::ScalarType dtype, bool non_blocking) {
  convert(device, dtype, non_blocking);
}
void EngramImpl::to(at::ScalarType dtype, bool non_blocking) { convert(std::nullopt, dtype, non_blocking); }
void EngramImpl::to(at::Device device, bool non_blocking) { convert(device, std::nullopt, non_blocking); }

void EngramImpl::convert(std::optional<at::Device> device, std::optional<at::ScalarType> dtype, bool non_blocking) {
  const auto table_device = options_.table_on_host ? std::nullopt : device;
  if (options_.read_only_table && table_device) weights_.table = weights_.table.to(*table_device);
  for (const auto& parameter : parameters()) {
    const auto target = parameter.is_same(weights_.table) ? table_device : device;
    parameter.set_data(parameter.detach().to(target.value_or(parameter.device()),
                                             dtype.value_or(parameter.scalar_type()), non_blocking));
  }
}

}  // namespace tokengraft
