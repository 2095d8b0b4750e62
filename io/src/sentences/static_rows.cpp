#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/stored_static_rows.h"

namespace tokengraft {
namespace {

/// model2vec's name, or sentence-transformers'.
const char* static_table_name(const Checkpoint& checkpoint) {
  return checkpoint.tensors.contains("embedding.weight") ? "embedding.weight" : "embeddings";
}

}  // namespace

StoredStaticRows StoredStaticRows::of(const Checkpoint& checkpoint) {
  auto rows = checkpoint.tensor(static_table_name(checkpoint)).map();
  if (rows.dim() != 2) fail(ErrorKind::mismatch, "The model's table has shape ", rows.sizes(), ", and is no matrix.");
  // model2vec may let tokens share rows, and keep a weight for each token.
  if (checkpoint.tensors.contains("mapping")) {
    const auto mapping = checkpoint.tensor("mapping").load().to(at::kLong);
    if (mapping.dim() != 1 || ((mapping < 0) | (mapping >= rows.size(0))).any().item<bool>())
      fail(ErrorKind::damaged, "The model's mapping names rows that it lacks.");
    rows = rows.index_select(0, mapping);
  }
  if (!checkpoint.tensors.contains("weights")) return {rows};
  const auto weights = checkpoint.tensor("weights").load().to(at::kFloat);
  if (weights.sizes() != rows.sizes().slice(0, 1))
    fail(ErrorKind::mismatch, "The model has ", rows.size(0), " rows, but its weights have shape ", weights.sizes(),
         ".");
  return {rows, weights};
}

at::Tensor static_rows(const Checkpoint& checkpoint) {
  const auto [values, weights] = StoredStaticRows::of(checkpoint);
  return weights.defined() ? values.to(at::kFloat) * weights.unsqueeze(1) : values.to(at::kFloat);
}

void require_static_dtype(DType dtype) {
  if (dtype == DType::F32 || dtype == DType::F16 || dtype == DType::I8) return;
  fail(ErrorKind::usage, "model2vec cannot load a table in ", dtype_name(dtype), ". Supported: f32, f16 and int8.");
}

Checkpoint with_static_rows(Checkpoint checkpoint, const at::Tensor& rows, DType dtype) {
  require_static_dtype(dtype);
  const std::string name = static_table_name(checkpoint);
  if (dtype == DType::I8 && name != "embeddings") {
    fail(ErrorKind::unsupported,
         "This static model is in sentence-transformers' layout, which has no form in int8. "
         "Load it with model2vec and save it, then convert that.");
  }
  auto values = dtype == DType::F16 ? rows.to(at::kHalf) : rows;
  if (!values.isfinite().all().item<bool>())
    fail(ErrorKind::mismatch, "The table has values that are not finite", dtype == DType::F16 ? " in F16." : ".");
  checkpoint.tensors.clear();
  checkpoint.shard_of.clear();
  if (dtype == DType::I8) {
    // Under one scale for the whole table, the small rows of common tokens would round to nothing.
    const auto largest = rows.abs().amax(1);
    const auto scales = (largest / 127).masked_fill_(largest == 0, 1);
    checkpoint.tensors["weights"] = LazyTensor(scales);
    values = (rows / scales.unsqueeze(1)).round_().to(at::kChar);
  }
  checkpoint.tensors[name] = LazyTensor(values);
  if (name != "embeddings") return checkpoint;
  auto config = checkpoint.config();
  config["embedding_dtype"] = concat(dtype == DType::I8 ? "int" : "float", dtype_bits(dtype));
  config.erase("vocabulary_quantization");
  checkpoint.set_config(config);
  return checkpoint;
}

}  // namespace tokengraft
