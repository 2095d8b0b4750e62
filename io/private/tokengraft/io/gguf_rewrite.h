#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/convert.h"

// A checkpoint that was opened from a GGUF file goes back into one by comparison with what was opened. So edits and
// merges need know nothing of blocks or keys.
namespace tokengraft {

/// Whether `checkpoint` came from a GGUF file, and `target` names one.
bool stays_gguf(const Checkpoint& checkpoint, const std::filesystem::path& target);

/// Refuses a quantisation for an output that is no GGUF file.
void require_quantizable(const std::filesystem::path& target, GgufQuantization quantization);

/// For the matrices whose values changed. By default each keeps its own, unless rounding to that would pass a tenth of
/// the change: then it gets the narrowest that is fine enough.
struct ChangedTypes {
  std::optional<DType> dtype;
  GgufQuantization quantization = GgufQuantization::none;
};

struct RewrittenGguf {
  Bytes bytes;
  double largest_rounding = 0;   ///< Of the values that changed. Rows that are still to be trained do not count.
  double relative_rounding = 0;  ///< The norm of that rounding, over the norm of the change.
  double share_lost = 0;         ///< Of the change. The rest of the rounding is noise beside it.
};

/// The source file with what has changed in `checkpoint`. Every other key, tensor and row keeps its bytes.
RewrittenGguf rewritten_gguf(const Checkpoint& checkpoint, const ChangedTypes& types = {});

/// How the file that `checkpoint` was opened from stores its input table, such as "Q6_K".
std::string gguf_table_type(const Checkpoint& checkpoint);

/// Whether the edit that wrote the source of `checkpoint`, a folder or a GGUF file, moved its ids.
bool has_id_map(const Checkpoint& checkpoint);

}  // namespace tokengraft
