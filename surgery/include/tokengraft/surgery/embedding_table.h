#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

/// A model's input table beside its tokens, for reading. Everything here streams the table.
struct EmbeddingTable {
  static EmbeddingTable of(const Checkpoint& model, const TableHints& hints = {});

  std::string name;
  LazyTensor values;  ///< [rows, d]
  Vocabulary vocabulary;
  std::vector<std::string> tokens;  ///< One for each row, as the vocabulary spells it; empty where a row has none.
  std::vector<std::filesystem::path> sources;  ///< Never written over.

  /// The rows that belong to tokens, without padding.
  [[nodiscard]] RowSource token_rows() const { return values.rows(0, vocabulary.token_rows()).row_source(); }
};

struct EmbeddingStats {
  double min_norm = 0;
  double median_norm = 0;
  double mean_norm = 0;
  double max_norm = 0;
  double norm_of_mean = 0;
  double spread = 0;  ///< The root mean square distance of a row from the mean.
  std::int64_t zero_rows = 0;
};

EmbeddingStats embedding_stats(const EmbeddingTable& table);

/// Writes a safetensors file with the F64 `mean` and `covariance` of the rows that belong to tokens.
void save_moments(const EmbeddingTable& table, const std::filesystem::path& target, const WriteOptions& options = {});

struct Neighbor {
  std::int64_t id = 0;
  std::string token;
  double cosine = 0;
};

/// The `count` tokens nearest to row `id` by cosine, nearest first, without that row itself.
std::vector<Neighbor> nearest_tokens(const EmbeddingTable& table, std::int64_t id, std::int64_t count);

struct ExportOptions {
  std::string format = "safetensors";  ///< Or "npy", "word2vec" or "tsv".
  std::vector<std::string> tokens;     ///< The rows to write; all if empty.
  WriteOptions write;
};

/// Writes rows with their tokens, and returns how many. For "npy" the tokens go in a file beside it,
/// `STEM.tokens.json`.
std::int64_t export_embeddings(const EmbeddingTable& table, const std::filesystem::path& target,
                               const ExportOptions& options = {});

/// `model` with the rows of a "safetensors" or "npy" export in its input table, and in a head that is tied to that.
/// Rows go to their tokens, whatever ids those have here. A matrix with no tokens must have a row for every token.
Checkpoint import_embeddings(const Checkpoint& model, const std::filesystem::path& file, const TableHints& hints = {});

}  // namespace tokengraft
