#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "tokengraft/core/sentence_vectors.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/train/open_model.h"

namespace tokengraft {

class SentenceTokenizer;
class StaticTable;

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
  std::shared_ptr<const StaticTable> table_;  ///< In place of those two.
  SentenceHead head_;
  std::int64_t dims_ = 0;
};

struct EmbeddedFile {
  std::int64_t count = 0;
  std::int64_t truncated = 0;
  std::int64_t tokens = 0;
  std::int64_t unknown = 0;
};

/// Writes a vector for each line of plain text, or each record of text, in order, to a .npy file or to the tensor
/// "embeddings" of a .safetensors file. It streams, so its memory does not grow with the data.
EmbeddedFile embed_to_file(const Embedder& embedder, const DataFiles& data, const std::filesystem::path& target,
                           const WriteOptions& options = {},
                           const std::function<void(double fraction)>& on_progress = nullptr);

/// How alike two models' vectors for the same texts are.
struct VectorAgreement {
  double mean_cosine = 1;
  double least_cosine = 1;
  std::int64_t texts = 0;
};

VectorAgreement compare_vectors(const Checkpoint& before, const Checkpoint& after, std::span<const std::string> texts,
                                const LoadOptions& options = {});

}  // namespace tokengraft
