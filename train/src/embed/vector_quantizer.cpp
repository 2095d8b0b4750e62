#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/progress.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/matrix_file.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/train/embedder.h"

#include "embed/block_embedder.h"

namespace tokengraft {
namespace {

/// The least and the greatest value of each column, over all the vectors so far.
class ColumnRanges {
 public:
  explicit ColumnRanges(std::int64_t dims) : least_(at::full({dims}, HUGE_VAL, at::kFloat)), greatest_(-least_) {}

  void add(const at::Tensor& vectors) {
    if (vectors.dim() != 2 || vectors.size(1) != least_.size(0) || !vectors.is_floating_point())
      fail(ErrorKind::mismatch, "`calibration` must hold floating-point vectors of ", least_.size(0),
           " numbers, as these are. Make it with the same model and `dims`.");
    if (vectors.size(0) == 0) return;
    const auto values = vectors.detach().to(at::kCPU, at::kFloat);
    if (!values.isfinite().all().item<bool>())
      fail(ErrorKind::damaged, "`calibration` holds a number that is not finite.");
    least_ = least_.minimum(values.amin(0));
    greatest_ = greatest_.maximum(values.amax(0));
  }

  [[nodiscard]] at::Tensor result() const {
    if (!(greatest_ > least_).any().item<bool>())
      fail(ErrorKind::usage,
           "`calibration` gives no range, as it has no two vectors that differ. Give it some thousands.");
    return at::stack({least_, greatest_});
  }

 private:
  at::Tensor least_;
  at::Tensor greatest_;
};

bool names_vectors(const DataFiles& data) {
  const auto ending = data.source_count() == 1 && !data.records ? lower_case(data.paths[0].extension().string()) : "";
  return ending == ".npy" || ending == ".safetensors";
}

void add_texts(ColumnRanges& ranges, const Embedder& embedder, DataFiles data) {
  data.are_prompts = true;
  LineReader reader(std::move(data), "text");
  BlockEmbedder blocks{embedder, [&](const at::Tensor& vectors) { ranges.add(vectors); }};
  ProgressBar bar("calibrate");
  while (const auto record = reader.next()) {
    if (record->form != DocumentForm::text && record->form != DocumentForm::pair)
      fail(ErrorKind::usage, reader.place(record->line), " is neither a text nor a pair, as `calibration` needs.");
    if (record->form == DocumentForm::pair) blocks.add(record->prompt);
    blocks.add(record->text);
    blocks.add(record->negatives);
    bar.update(reader.progress());
  }
  blocks.flush();
}

at::Tensor packed_signs(const at::Tensor& vectors) {
  const auto bits = at::constant_pad_nd((vectors > 0).to(at::kByte), {0, (8 - vectors.size(1) % 8) % 8});
  const auto worths = at::tensor({128, 64, 32, 16, 8, 4, 2, 1}).to(bits.options());
  return (bits.unflatten(1, {bits.size(1) / 8, 8}) * worths).sum(2, /*keepdim=*/false, at::kByte);
}

}  // namespace

VectorPrecision parse_vector_precision(std::string_view name) {
  const auto lower = lower_case(name);
  if (lower == "f32" || lower == "float32") return VectorPrecision::f32;
  if (lower == "int8") return VectorPrecision::int8;
  if (lower == "binary") return VectorPrecision::binary;
  fail(ErrorKind::usage, "`precision` cannot be ", in_quotes(name), ". Supported: f32, int8 and binary.");
}

VectorQuantizer::VectorQuantizer(const Embedder& embedder, const QuantizeOptions& options)
    : precision_(options.precision), is_calibrated_(options.calibration || options.calibration_vectors.defined()) {
  const auto& data = options.calibration;
  if (precision_ != VectorPrecision::int8) {
    if (is_calibrated_) fail(ErrorKind::usage, "`calibration` sets the ranges of int8, so it needs `precision=int8`.");
    return;
  }
  ColumnRanges ranges(embedder.dims());
  if (!is_calibrated_) ranges.add(at::tensor({-1.0F, 1.0F}).unsqueeze(1).expand({2, embedder.dims()}));
  if (options.calibration_vectors.defined()) ranges.add(options.calibration_vectors);
  if (data && names_vectors(*data)) {
    for_each_row_block(open_matrix(data->paths[0]).values.row_source(), at::kFloat,
                       [&](std::int64_t, const at::Tensor& vectors) { ranges.add(vectors); });
  } else if (data) {
    add_texts(ranges, embedder, *data);
  }
  if (data) sources_ = data->paths;
  ranges_ = ranges.result();
}

at::Tensor VectorQuantizer::quantized(const at::Tensor& vectors) const {
  if (precision_ == VectorPrecision::f32) return vectors;
  if (vectors.dim() != 2 || (ranges_.defined() && vectors.size(1) != ranges_.size(1)))
    fail(ErrorKind::mismatch, "Vectors ", vectors.sizes(), " are not those of the quantizer's embedder.");
  require_finite_vectors(vectors);
  if (precision_ == VectorPrecision::binary) return packed_signs(vectors);
  const auto steps = (ranges_[1] - ranges_[0]) / 255;
  return (((vectors - ranges_[0]) / steps.masked_fill(steps == 0, 1)).floor().clamp(0, 255) - 128).to(at::kChar);
}

std::int64_t VectorQuantizer::clipped(const at::Tensor& vectors) const {
  return ranges_.defined() ? ((vectors < ranges_[0]) | (vectors > ranges_[1])).sum().item<std::int64_t>() : 0;
}

std::optional<std::string> VectorQuantizer::clipping_warning(std::int64_t clipped, std::int64_t vectors) const {
  const auto numbers = ranges_.defined() ? vectors * ranges_.size(1) : 0;
  if (100 * clipped <= numbers) return std::nullopt;
  return concat(clipped, " of ", numbers, " numbers lie outside their range in int8, and were clipped. ",
                is_calibrated_ ? "Give `calibration` more texts like these."
                               : "That range is -1 to 1, unless `calibration` gives another.");
}

}  // namespace tokengraft
