#pragma once

#include <optional>

#include "tokengraft/io/gguf_adapter.h"

#include "peft/stored_weights.h"

// k trained rows are exactly a LoRA of rank k: one-hot selectors, times the rows' changes.
namespace tokengraft {

/// All that an adapter does to `table`, by its `rows` and by any `factors`. Nothing if it leaves it as it is.
std::optional<MatrixLora> table_change(const LazyTensor& table, const StoredRows& rows, const StoredFactors* factors);

/// Refuses, by name, what is neither plain LoRA nor rows, and LoRA that does not fit. `reader` is who would lack it.
void require_lora_and_rows(const Checkpoint& base, const AdapterFiles& adapter, const BaseTables& names,
                           const StoredWeights& stored, const char* reader);

/// Whether `fit_base` gave the base other tokens, or more rows.
bool gained_tokens(const Checkpoint& base, const Checkpoint& fitted);

}  // namespace tokengraft
