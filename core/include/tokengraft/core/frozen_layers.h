#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// Every op has a plain version in ATen's operators, which any device runs, and may have tuned ones for the CPU and for
/// CUDA.
enum class Ops : std::uint8_t {
  tuned,      ///< The tuned version where it applies.
  reference,  ///< Always the plain one.
};

/// By those names, in any letter case.
Ops parse_ops(std::string_view name);

/// How a model's products run. A dtype converts to it, as in `{.dtype = at::kBFloat16}`.
class Precision {
 public:
  /// All arithmetic is in f32, bf16, or f64 to check gradients. Throws for another dtype.
  Precision(at::ScalarType dtype = at::kFloat);

  /// f32, but the CPU rounds both sides of a frozen matrix's product to 8 bits.
  static Precision int8() { return Precision(Kind::int8); }

  /// Loading picks the fastest on the device, unless the model's logits are so large that they need f32.
  static Precision automatic() { return Precision(Kind::automatic); }

  /// Of the hidden states.
  [[nodiscard]] at::ScalarType dtype() const { return dtype_; }
  [[nodiscard]] bool is_int8() const { return kind_ == Kind::int8; }
  [[nodiscard]] bool is_automatic() const { return kind_ == Kind::automatic; }

  /// Whether products keep fewer bits than f32 has.
  [[nodiscard]] bool is_narrow() const { return is_int8() || dtype_ == at::kBFloat16; }

  /// "F32", "BF16", "I8", "F64" or "auto", as reports and saved runs have it.
  [[nodiscard]] std::string_view name() const;

  bool operator==(const Precision&) const = default;

 private:
  enum class Kind : std::uint8_t { plain, int8, automatic };

  explicit Precision(Kind kind) : kind_(kind) {}

  at::ScalarType dtype_ = at::kFloat;
  Kind kind_ = Kind::plain;
};

/// What a linear layer is given. The result of a cheap op can say how it was made, so that a layer that needs it in the
/// backward pass keeps `source`, which that op keeps anyway, in its place.
struct LinearInput {
  LinearInput(at::Tensor tensor) : values(std::move(tensor)) {}

  at::Tensor values;  ///< [T, in]
  at::Tensor source;
  std::function<at::Tensor(const at::Tensor& source)> remake;  ///< May be empty. It records no gradient.
};

/// The bits of a weight. Every 32 weights of a row also share a scale of 16 bits.
enum class Quantization : std::uint8_t { none = 0, q4 = 4, q8 = 8 };

/// "q8" or "q4", which may end in "_0" as GGUF's types do, in any letter case.
Quantization parse_quantization(std::string_view name);

namespace detail {
struct CodedRows;
}

/// A frozen matrix [outputs, inputs], however it is stored. Copies share the storage.
class Weight {
 public:
  /// Gives the rows with those ids, in f32.
  using RowReader = std::function<at::Tensor(const at::Tensor& ids)>;

  Weight() = default;

  /// With no quantization it shares `matrix`, which may be bf16 in a model that computes in f32.
  Weight(at::Tensor matrix, Quantization quantization = Quantization::none);

  /// Keeps the values that a file's quantiser gave.
  Weight(const detail::CodedRows& rows, at::Device device);

  /// Holds nothing, and reads rows each time that they are needed. On the CPU.
  Weight(std::int64_t outputs, std::int64_t inputs, RowReader read);

  [[nodiscard]] std::int64_t outputs() const { return outputs_; }
  [[nodiscard]] std::int64_t inputs() const { return inputs_; }
  [[nodiscard]] at::Device device() const { return stored_.device(); }

  /// How it was rounded here. None for a matrix that came quantised.
  [[nodiscard]] Quantization quantization() const { return quantization_; }

  /// Here or in its file.
  [[nodiscard]] bool is_quantized() const { return bits_ > 0 || read_; }

  /// Of each code that it holds; 0 if it holds none.
  [[nodiscard]] int bits() const { return bits_; }

  /// The values that products use. If they are quantised, each call makes them anew, in f32.
  [[nodiscard]] at::Tensor matrix() const;
  [[nodiscard]] at::Tensor rows(const at::Tensor& ids) const;

  /// The matrix, or else its codes, in the layout of the CPU's kernels; their scales; and any offsets.
  [[nodiscard]] const at::Tensor& stored() const { return stored_; }
  [[nodiscard]] const at::Tensor& scales() const { return scales_; }
  [[nodiscard]] const at::Tensor& offsets() const { return offsets_; }

 private:
  [[nodiscard]] at::Tensor widened(const std::function<at::Tensor(const at::Tensor&)>& by_row) const;

  at::Tensor stored_;
  at::Tensor scales_;
  at::Tensor offsets_;
  RowReader read_;
  int bits_ = 0;
  std::int64_t outputs_ = 0;
  std::int64_t inputs_ = 0;
  Quantization quantization_ = Quantization::none;
};

struct LinearWeights;

/// One matrix of a checkpoint.
struct Projection {
  std::string module;  ///< As transformers and PEFT call it: "model.layers.0.self_attn.q_proj".
  std::string tensor;  ///< The weight's name in the checkpoint. A tied head has the table's.
  Weight weight;
  at::Tensor bias;          ///< [out], or undefined.
  bool transposed = false;  ///< The checkpoint holds [in, out].
  std::int64_t offset = 0;  ///< Where its outputs start among those of its FrozenLinear.
};

/// Projections of one input with their outputs side by side: q, k and v, or gate and up, or just one.
class FrozenLinear : public std::enable_shared_from_this<FrozenLinear> {
 public:
  /// Sets the offsets. With `int8`, the CPU rounds both sides of a product of many tokens to 8 bits.
  explicit FrozenLinear(std::vector<Projection> projections, Ops ops = Ops::tuned, bool int8 = false);

  /// input W^T + b: [T, in] to [T, out], in a new tensor of the input's dtype. Differentiable in the input.
  [[nodiscard]] at::Tensor forward(const at::Tensor& input) const;

  /// Whether `forward` takes its tuned version for this input.
  [[nodiscard]] bool is_tuned_for(const at::Tensor& input) const;

  /// gradient W, [T, out] to [T, in]: the tuned version's backward, for an adapter that writes its own.
  [[nodiscard]] at::Tensor input_gradient(const at::Tensor& gradient) const;

  [[nodiscard]] std::int64_t inputs() const { return projections_.front().weight.inputs(); }
  [[nodiscard]] std::int64_t outputs() const {
    return projections_.back().offset + projections_.back().weight.outputs();
  }

  [[nodiscard]] const std::vector<Projection>& projections() const { return projections_; }

 private:
  std::vector<Projection> projections_;
  std::shared_ptr<const LinearWeights> weights_;
  Ops ops_;
};

/// The same linear layer of each of a layer's experts.
class FrozenExperts {
 public:
  FrozenExperts(std::string module, std::vector<std::shared_ptr<const FrozenLinear>> experts)
      : module_(std::move(module)), experts_(std::move(experts)) {}

  /// [n, in] to [n, out]. The first `counts[0]` rows go through the first expert, and so on.
  [[nodiscard]] at::Tensor forward(const at::Tensor& input, at::IntArrayRef counts) const;

  /// As transformers and PEFT call their stack: "model.layers.0.mlp.experts.down_proj".
  [[nodiscard]] const std::string& module() const { return module_; }
  [[nodiscard]] const std::vector<std::shared_ptr<const FrozenLinear>>& experts() const { return experts_; }

 private:
  std::string module_;
  std::vector<std::shared_ptr<const FrozenLinear>> experts_;
};

/// An RMS norm, or a layer norm if it is `centred`. An adapter runs a copy that has its own weight and bias.
struct FrozenNorm {
  std::string module;  ///< As transformers and PEFT call it. Empty if it has no weight there.
  bool centred = false;
  double epsilon = 0;
  at::Tensor weight;  ///< At least f32, or undefined.
  at::Tensor bias;
  bool offset = false;  ///< `weight` is one more than what the checkpoint holds, as in Gemma.
  Ops ops = Ops::tuned;

  /// Over the last axis of [T, d] or [T, heads, head_dim]. Differentiable in the input, the weight and the bias.
  [[nodiscard]] LinearInput forward(const at::Tensor& x) const;
};

/// A small tensor that is no matrix's or norm's: a convolution's taps, a delta net's rates, attention's sinks.
struct FrozenValues {
  std::string name;   ///< As transformers and PEFT call it.
  at::Tensor stored;  ///< As they hold it, but at least f32.
  /// Brings such a tensor, which may be an adapter's, to the form that the layer computes with.
  std::function<at::Tensor(const at::Tensor&)> prepare;
  at::Tensor prepared;  ///< Of `stored`.
};

/// A table with a row for each id.
class FrozenTable {
 public:
  FrozenTable(Projection table, at::ScalarType dtype) : table_(std::move(table)), dtype_(dtype) {}

  /// [T] ids, on the table's device, to the stored rows [T, d], in the dtype that the model computes in and before any
  /// embedding scale.
  [[nodiscard]] at::Tensor forward(const at::Tensor& ids) const;

  /// Its names, and its weight [V, d].
  [[nodiscard]] const Projection& table() const { return table_; }

 private:
  Projection table_;
  at::ScalarType dtype_;
};

}  // namespace tokengraft
