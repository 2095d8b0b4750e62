#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "tokengraft/io/documents.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

/// Give at least one.
struct PruneOptions {
  std::optional<Corpus> corpus;        ///< Keeps the tokens that it uses; with `size`, those that it uses most.
  std::vector<std::int64_t> keep_ids;  ///< Kept whatever the size.
  std::optional<std::int64_t> size;    ///< Exactly this many rows. Of unused tokens, the lowest ids stay.
  /// Unicode names, such as "Latin". Characters of other scripts go too, unless the corpus has them. Without a corpus,
  /// all tokens of these scripts stay.
  std::vector<std::string> scripts;
};

/// Plans a smaller vocabulary, in the same order. Added and special tokens stay, as do the bytes and the parts that a
/// kept token is merged from. Single characters that no bytes could replace go only to reach `size`: those that
/// the corpus lacks before any token that it uses, and its own last.
VocabEdit prune(const Vocabulary& vocabulary, const PruneOptions& options);

/// Also keeps the ids that the configs name and, with a corpus, the words of the chat template and of a pipeline's
/// prompts.
VocabEdit prune(const Checkpoint& base, PruneOptions options, const TableHints& hints = {});

/// Reads ids that line ends, commas, semicolons or spaces separate, or a JSON array of them.
std::vector<std::int64_t> read_id_list(const std::filesystem::path& path);

}  // namespace tokengraft
