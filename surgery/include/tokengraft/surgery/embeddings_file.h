#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/pt.h"
#include "tokengraft/surgery/vocab_edit.h"

// embeddings.pt, in an LLoPA folder: a model's input table, and its head if that is untied.

namespace tokengraft {

inline constexpr const char* kEmbeddingsFile = "embeddings.pt";
/// What an embeddings.pt holds.
struct StoredEmbeddings {
  LazyTensor input;
  std::optional<LazyTensor> head;                ///< If it is untied.
  std::optional<LazyTensor> bias;                ///< The head's: [rows].
  std::optional<std::vector<std::int64_t>> ids;  ///< The rows that trained, which alone an adapter uses. Unset: all.

  /// Nothing if `folder` has no such file. NaN or infinity in a table is an error when that row is read.
  static std::optional<StoredEmbeddings> open(const std::filesystem::path& folder);

  [[nodiscard]] PtValue::Dict content() const;
};

struct SaveEmbeddingsOptions {
  bool lm_head = true;  ///< Include an untied head, and a head's bias.
  WriteOptions write;
  TableHints hints;
};

/// Writes `folder`/embeddings.pt, and a backbone.json that names `model`.
void save_embeddings(const Checkpoint& model, const std::filesystem::path& folder,
                     const SaveEmbeddingsOptions& options = {});

/// Writes `folder`/embeddings.pt. `head` may be null.
void save_embeddings(const torch::nn::Embedding& input, const torch::nn::Linear& head,
                     const std::filesystem::path& folder, const SaveEmbeddingsOptions& options = {});

/// The same, from the first input table, head and bias among `tables`.
void save_embeddings(const std::vector<LiveTable>& tables, const std::filesystem::path& folder,
                     const SaveEmbeddingsOptions& options = {});

struct LoadEmbeddingsOptions {
  InitOptions init;  ///< For new rows of the tables that the file lacks, such as an untied head.
  TableHints hints;
};

struct LoadedEmbeddings {
  Checkpoint model;
  VocabEdit resize;
};

/// `base` with the tables of `folder`/embeddings.pt, resized to their row count and in its own dtype. A tokenizer.json
/// in `folder` comes along. Nothing if there is no such file; an error if it is damaged or does not fit.
std::optional<LoadedEmbeddings> load_embeddings(const Checkpoint& base, const std::filesystem::path& folder,
                                                const LoadEmbeddingsOptions& options = {});

/// The same in place. Returns false if there is no such file; on an error nothing changes. `head` may be null.
bool load_embeddings(torch::nn::Embedding& input, const torch::nn::Linear& head, const std::filesystem::path& folder,
                     const LoadEmbeddingsOptions& options = {});

/// The same, into the first input table, head and bias among `tables`. The others are resized with them.
bool load_embeddings(const std::vector<LiveTable>& tables, const std::filesystem::path& folder,
                     const LoadEmbeddingsOptions& options = {});

}  // namespace tokengraft
