#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "tokengraft/core/sentence_vectors.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/train/open_model.h"

namespace tokengraft {

class SentenceTokenizer;
class StaticEmbedder;

struct Embeddings {
  at::Tensor vectors;          ///< F32 [texts, dims], on the CPU. A text with no token at all has zeros.
  std::int64_t truncated = 0;  ///< The texts that were cut to the limit.
  std::int64_t tokens = 0;
  std::int64_t unknown = 0;  ///< The tokens that stand for text which the tokenizer cannot spell, as [UNK] does.
};

/// Gives texts their vectors, as the model's sentence-transformers or model2vec folder says. Any other model that runs
/// is pooled. A text's vector does not depend on the texts beside it, but for rounding. Copies share the model.
class Embedder {
 public:
  explicit Embedder(const Checkpoint& base, const EmbedOptions& options = {}, LoadOptions load = {},
                    const std::optional<AdapterFiles>& adapter = std::nullopt);

  /// On a model that is loaded already.
  Embedder(OpenModel open, const EmbedOptions& options, AdapterChoice adapter);

  /// Through the adapter that was chosen, or else the one that is attached to `model()`, if any.
  [[nodiscard]] Embeddings embed(std::span<const std::string> texts) const;

  /// The same, for texts that lie elsewhere.
  [[nodiscard]] Embeddings embed_views(std::span<const std::string_view> texts) const;

  /// The same for ids that have their special tokens.
  [[nodiscard]] at::Tensor embed_ids(const std::vector<std::vector<std::int64_t>>& documents) const;

  /// [texts, dims] on the model's device, with gradients: see `sentence_vectors`.
  [[nodiscard]] at::Tensor forward(std::span<const std::string> texts, const PassOptions& pass = {},
                                   std::int64_t chunk_tokens = kDefaultChunkTokens) const;

  /// Each throws for a static model.
  [[nodiscard]] const OpenModel& opened() const;
  [[nodiscard]] const std::shared_ptr<Decoder>& model() const { return opened().model; }
  [[nodiscard]] const SentenceTokenizer& tokenizer() const;

  [[nodiscard]] std::int64_t dims() const { return dims_; }
  [[nodiscard]] std::vector<std::filesystem::path> sources() const { return opened_.checkpoint.sources(); }

 private:
  void read_pipeline(const EmbedOptions& options);

  OpenModel opened_;
  AdapterChoice adapter_;
  std::shared_ptr<const SentenceTokenizer> tokenizer_;
  std::shared_ptr<const StaticEmbedder> table_;  ///< A static model's rows, which then take the place of any layers.
  SentenceHead head_;
  std::int64_t dims_ = 0;
};

enum class VectorPrecision : std::uint8_t {
  f32,
  int8,    ///< I8: a number's place among 256 steps of its range, as sentence-transformers' "int8".
  binary,  ///< U8: a bit for each number above 0, the first in a byte's highest bit, as its "ubinary".
};

/// By those names, in any letter case.
VectorPrecision parse_vector_precision(std::string_view name);

/// In int8, each number's range is its least and its greatest value in the calibration, or else -1 to 1.
struct QuantizeOptions {
  VectorPrecision precision = VectorPrecision::f32;
  std::optional<DataFiles> calibration;  ///< Texts or pairs to embed, or one .npy or .safetensors file of vectors.
  at::Tensor calibration_vectors;        ///< [n, dims], in place of that.
};

/// Makes vectors small. Its ranges are fixed once it is made, so a result depends on no other vector.
class VectorQuantizer {
 public:
  /// One that leaves them in f32.
  VectorQuantizer() = default;
  VectorQuantizer(const Embedder& embedder, const QuantizeOptions& options);

  /// From [n, dims], as the embedder gives them. In binary, zero bits fill a row's last byte.
  [[nodiscard]] at::Tensor quantized(const at::Tensor& vectors) const;

  /// How many numbers lie outside their range in int8, and so get its end.
  [[nodiscard]] std::int64_t clipped(const at::Tensor& vectors) const;

  /// What to warn of, if `clipped` of so many `vectors`' numbers are more than one in a hundred.
  [[nodiscard]] std::optional<std::string> clipping_warning(std::int64_t clipped, std::int64_t vectors) const;

  [[nodiscard]] VectorPrecision precision() const { return precision_; }
  /// In int8, F32 [2, dims]: each number's least and greatest value. As `calibration_vectors` it gives the same again.
  [[nodiscard]] const at::Tensor& ranges() const { return ranges_; }
  [[nodiscard]] const std::vector<std::filesystem::path>& sources() const { return sources_; }

 private:
  VectorPrecision precision_ = VectorPrecision::f32;
  at::Tensor ranges_;
  bool is_calibrated_ = false;
  std::vector<std::filesystem::path> sources_;
};

struct EmbeddedFile {
  std::int64_t count = 0;
  std::int64_t truncated = 0;
  std::int64_t tokens = 0;
  std::int64_t unknown = 0;
  std::int64_t clipped = 0;  ///< See VectorQuantizer.
};

/// Writes a vector for each line of plain text, or each record of text, in order, to a .npy file or to the tensor
/// "embeddings" of a .safetensors file. It streams, so its memory does not grow with the data.
EmbeddedFile embed_to_file(const Embedder& embedder, const DataFiles& data, const std::filesystem::path& target,
                           const WriteOptions& options = {},
                           const std::function<void(double fraction)>& on_progress = nullptr,
                           const VectorQuantizer& quantizer = {});

/// How alike two models' vectors for the same texts are.
struct VectorAgreement {
  double mean_cosine = 1;
  double least_cosine = 1;
  std::int64_t texts = 0;
};

VectorAgreement compare_vectors(const Checkpoint& before, const Checkpoint& after, std::span<const std::string> texts,
                                const LoadOptions& options = {});

}  // namespace tokengraft
