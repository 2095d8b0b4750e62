#pragma once

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// A static model's row for each id, before it is widened and weighted as `static_rows` gives it.
struct StoredStaticRows {
  at::Tensor values;   ///< [ids, width], in the file's dtype.
  at::Tensor weights;  ///< F32 [ids], or undefined.

  static StoredStaticRows of(const Checkpoint& checkpoint);
};

}  // namespace tokengraft
