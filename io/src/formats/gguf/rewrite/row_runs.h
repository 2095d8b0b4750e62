#pragma once

#include <cstdint>
#include <vector>

#include "formats/gguf/read/gguf_source.h"

namespace tokengraft {

/// Whether the file holds that tensor of ours row for row.
bool keeps_rows(const TensorLink& link);

/// Rows of an edited tensor that follow each other.
struct RowRun {
  std::int64_t begin = 0;
  std::int64_t count = 0;
  const StoredTensor* from = nullptr;  ///< Null if they were computed.
  std::int64_t first = 0;              ///< In `from`.
};

/// Where the rows of `tensor` come from: the opened tensor of `link`, or the input table or the head, which an edit may
/// tie and a merge untie.
std::vector<RowRun> row_runs(const LazyTensor& tensor, const TensorLink& link, const GgufSource& source);

/// `tensor` in `type`. Rows that the file has in that type are copied, and the others are quantised.
Bytes spliced_blocks(const LazyTensor& tensor, const std::vector<RowRun>& runs, BlockType type,
                     const std::string& name);

}  // namespace tokengraft
