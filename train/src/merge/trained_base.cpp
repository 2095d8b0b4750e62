#include "merge/trained_base.h"

#include "tokengraft/io/convert.h"
#include "tokengraft/io/layer_matrices.h"
#include "tokengraft/io/loaded_names.h"

namespace tokengraft {

TrainedBase::TrainedBase(const Checkpoint& source, const Checkpoint& fitted, const BaseTables& names,
                         const StoredWeights& stored, const AdapterRecord& record)
    : model(fitted) {
  if (record.weights == Quantization::none) return;
  const auto config = stored_config(fitted);
  const auto exact = with_loaded_names(dequantized(source, DType::F32));
  for (const auto& [name, transposed] : layer_matrices(config)) {
    model.tensors[name] = rounded_matrix(exact.tensor(name), transposed, record.weights);
    rounded.push_back(name);
  }
  // Rows that train run unrounded, so nothing is left of the rounding where all do.
  if (config.has_head && !record.exact_head && std::ssize(stored.head.ids) < names.rows)
    head = rounded_matrix(fitted.tensor(names.tied ? names.table : names.head), false, Quantization::q8);
}

Checkpoint TrainedBase::put_into(Checkpoint start) const {
  for (const auto& name : rounded) start.tensors[name] = model.tensor(name).to(start.tensor(name).dtype());
  return start;
}

}  // namespace tokengraft
