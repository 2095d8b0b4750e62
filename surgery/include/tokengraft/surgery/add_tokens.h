#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

inline constexpr std::size_t kMaxTokenBytes = 4096;

/// A block of tokens: {`<a{}>`, 3} is `<a0>`, `<a1>` and `<a2>`.
struct TokenRange {
  std::string pattern;
  std::int64_t count = 0;
};

/// A chat template to install, and the markers that it writes.
struct NewChatTemplate {
  /// From a file with a template, from a model, or "chatml" for our own. A file's markers are the <...> and [CAPITALS]
  /// that it writes around a sample chat; a model's are those of its added tokens that its template holds.
  static NewChatTemplate open(const std::string& source);

  std::map<std::string, std::string> sources;  ///< By name, "default" among them.
  std::vector<AddedToken> markers;             ///< Their ids play no part.
  std::map<std::string, std::string>
      roles;  ///< The tokens for a `bos_token` or `eos_token` that the model has none for.
  std::filesystem::path path;
  bool starts_as_text = false;  ///< It is to write first what the model's tokenizer puts before a text, such as BOS.
};

/// A code for each of some items, such as `<a_12><b_3><c_200>`: the cluster of its vector, the cluster of what that
/// one's centroid leaves of it, and so on. If any two items are alike at every level, one more level numbers them.
struct Codes {
  /// Reads what `save` wrote.
  static Codes open(const std::filesystem::path& file);

  /// F.centroids.safetensors, for F.jsonl.
  static std::filesystem::path centroids_file(const std::filesystem::path& file);

  /// The refusals of `save`, for callers who want them before the clustering.
  static void check_targets(const std::filesystem::path& file, const WriteOptions& options,
                            const std::vector<std::filesystem::path>& sources = {});

  at::Tensor codes;                   ///< I64 [items, levels], with one more column if there were collisions.
  std::vector<at::Tensor> centroids;  ///< F32 [clusters, width] for each level. An item's add up to about its vector.
  /// After each level, the squared error as a share of the vectors' variance. `open` leaves it empty.
  std::vector<double> errors;
  std::vector<std::filesystem::path> sources;  ///< Never written over.

  /// One for each item.
  [[nodiscard]] std::vector<std::string> texts() const;

  /// Those that the texts are made of, level by level.
  [[nodiscard]] std::vector<std::string> tokens() const;

  /// Writes JSON Lines, with the centroids beside them.
  void save(const std::filesystem::path& file, const WriteOptions& options = {}) const;
};

struct CodeOptions {
  std::int64_t levels = 3;
  std::int64_t size = 256;  ///< The most clusters in a level.
  std::uint64_t seed = 0;   ///< The same one gives the same codes, with any number of threads.
};

/// Residual k-means, on the rows of a matrix or of a .npy or .safetensors file. It holds one copy of them, in F32.
Codes make_codes(const at::Tensor& vectors, const CodeOptions& options = {});
Codes make_codes(const std::filesystem::path& vectors, const CodeOptions& options = {});

struct AddTokensOptions {
  bool special = false;      ///< Matched before normalisation, and skipped by `skip_special_tokens`.
  bool single_word = false;  ///< No token matches inside a longer word. By default that holds for words alone.
  InitOptions init;
  std::int64_t multiple_of = 1;  ///< Pads the table to a multiple of this.
  /// "eos", "bos" or "pad" to its new token, which is added as a special one if need be.
  std::map<std::string, std::string> roles;
  /// A reserved token to its new text. It keeps its id and its row.
  std::map<std::string, std::string> renames;
  bool inside_words = false;       ///< Words match inside longer words too.
  std::vector<TokenRange> ranges;  ///< Their tokens follow the others.
  /// A token, which is added if need be, to a text from whose pieces its rows start.
  std::map<std::string, std::string> descriptions;
  /// [tokens, width]: the input rows of the tokens and the ranges, in order. Of another width than the table's, they
  /// are projected to it, keeping distances, and moved to its mean. In a table that is the head too, so are vectors
  /// that would outweigh the old tokens.
  at::Tensor vectors;
  std::optional<NewChatTemplate> chat_template;
  /// Their tokens follow the ranges. With the "auto" initialiser their rows, a head's too, lie as the centroids do.
  std::optional<Codes> codes;
};

/// Plans new tokens. They take the table's spare rows first, and those that exist already are reported and skipped.
VocabEdit add_tokens(const Vocabulary& vocabulary, const std::vector<std::string>& tokens,
                     const AddTokensOptions& options = {});
VocabEdit add_tokens(const Checkpoint& base, const std::vector<std::string>& tokens,
                     const AddTokensOptions& options = {});

/// Reads UTF-8 text with one token a line, a JSON array, JSON Lines, or a table with a column of tokens. Blank lines
/// are skipped; spaces in any other line belong to its token.
std::vector<std::string> read_token_list(const std::filesystem::path& path);

}  // namespace tokengraft
