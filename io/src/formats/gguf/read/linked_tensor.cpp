#include "formats/gguf/read/linked_tensor.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/row_splice.h"

#include "formats/gguf/read/block_codes.h"

namespace tokengraft {
namespace {

/// Weights that move between columns keep their codes if they move in runs of so many.
constexpr std::int64_t kRun = 32;

at::Tensor inverse_order(const at::Tensor& order) {
  return at::empty_like(order).index_copy_(0, order, at::arange(order.size(0), at::kLong));
}

std::vector<std::int64_t> list_of(const at::Tensor& ids) {
  const auto dense = ids.contiguous();
  return {dense.const_data_ptr<std::int64_t>(), dense.const_data_ptr<std::int64_t>() + dense.numel()};
}

/// Puts into `values` their runs in that order.
template <class Value>
void reorder_runs(Value* values, std::int64_t length, const std::vector<std::int64_t>& runs) {
  const std::vector<Value> stored(values, values + length * std::ssize(runs));
  for (const auto run : runs) values = std::copy_n(stored.begin() + run * length, length, values);
}

}  // namespace

LinkedTensor::LinkedTensor(const std::vector<const TensorLink*>& links, const GgufHeader& header) {
  std::optional<DType> common;
  for (const auto* link : links) {
    const auto& stored = *header.tensor(link->stored);
    auto shape = stored.shape;
    const auto experts = link->expert && !shape.empty() ? shape.front() : 1;
    if (link->expert && !shape.empty()) shape.erase(shape.begin());
    const auto& part = link->part;
    const bool has_part =
        part && !shape.empty() && shape[0] == part->total && (shape.size() > 1 || plain_dtype(stored.type));
    if (has_part) shape[0] = part->count;
    if (link == links.front()) piece_shape_ = shape;
    const bool is_matrix = link->transposed || link->columns || link->form == TensorLink::Form::taps;
    if (stored.bytes.size() == 0 || shape.empty() || shape.size() > 2 || (is_matrix && shape.size() != 2) ||
        shape != piece_shape_ || has_part != part.has_value() || link->expert.value_or(0) >= experts) {
      fail(ErrorKind::mismatch, in_quotes(stored.name), " has the shape ", shape_text(stored.shape),
           ", which the file's settings do not explain.");
    }
    const auto size = stored.bytes.size() / experts;
    auto bytes = stored.bytes.slice(link->expert.value_or(0) * size, size);
    if (part) bytes = bytes.slice(size / part->total * part->first, size / part->total * part->count);
    auto type = stored.type;
    if (shape.size() == 1 && !plain_dtype(type)) {  // Its rows would be less than a block.
      bytes = widened_blocks(bytes, type, shape, stored.name).bytes();
      type = BlockType::f32;
    }
    const auto matrix = static_cast<std::size_t>(link->own_is_stack ? *link->expert : 0);
    matrices_.resize(std::max(matrices_.size(), matrix + 1));
    matrices_[matrix].push_back(
        {type, {DType::U8, {shape[0], static_cast<std::int64_t>(bytes.size()) / shape[0]}, bytes}});
    if (matrix == 0) links_.push_back(*link);
    const auto dtype = link->values_back ? DType::F32 : plain_dtype(type).value_or(DType::F32);
    common = common.value_or(dtype) == dtype ? dtype : DType::F32;
  }
  dtype_ = common.value_or(DType::F32);
  outputs_ = piece_shape_[0] * std::ssize(links_);
  inputs_ = piece_shape_.size() == 2 ? piece_shape_[1] : 1;
}

bool LinkedTensor::is_quantized() const {
  return std::ranges::any_of(matrices_.front(), [](const Piece& piece) { return !plain_dtype(piece.type); });
}

const LinkedTensor::Places& LinkedTensor::places() const {
  std::call_once(placed_, [this] {
    if (const auto& columns = links_.front().columns)
      places_.columns = inverse_order(columns(at::arange(inputs_, at::kLong)));
    if (!links_.front().rows) return;
    std::vector<at::Tensor> taken;
    for (const auto& link : links_) taken.push_back(link.rows(at::arange(outputs_, at::kLong)));
    places_.rows = inverse_order(at::cat(taken));
  });
  return places_;
}

at::Tensor LinkedTensor::read_rows(std::int64_t matrix, const at::Tensor& ids) const {
  const auto& [rows, columns] = places();
  const auto wanted = rows.defined() ? rows.index_select(0, ids) : ids;
  const auto& first = links_.front();
  const auto read = [&](const Piece& piece, const at::Tensor& own) {
    const auto blocks = take_rows(piece.rows, list_of(own)).bytes();
    return widened_blocks(blocks, piece.type, {own.size(0), inputs_}, first.stored).load().to(scalar_type_of(dtype_));
  };
  const auto& pieces = matrices_.at(matrix);
  auto values =
      pieces.size() == 1 ? read(pieces.front(), wanted) : at::empty({ids.size(0), inputs_}, scalar_type_of(dtype_));
  for (std::int64_t i = 0; pieces.size() > 1 && i < std::ssize(pieces); ++i) {
    const auto own = wanted.div(piece_shape_[0], "floor").eq(i).nonzero().squeeze(1);
    values.index_copy_(0, own, read(pieces[i], wanted.index_select(0, own).remainder(piece_shape_[0])));
  }
  if (columns.defined()) values = values.index_select(1, columns);
  return first.values_back ? first.values_back(values) : values;
}

LazyTensor LinkedTensor::values() const {
  const auto& link = links_.front();
  auto shape = piece_shape_;
  shape[0] = outputs_;
  if (link.transposed) std::swap(shape[0], shape[1]);
  if (link.form == TensorLink::Form::taps) shape.insert(shape.begin() + 1, 1);
  if (link.own_is_stack) shape.insert(shape.begin(), std::ssize(matrices_));
  if (!link.rows && !link.columns && !link.values_back && !link.transposed && !link.own_is_stack) {
    const auto& piece = matrices_.front().front();
    return widened_blocks(piece.rows.bytes(), piece.type, piece_shape_, link.stored).reshape(shape);
  }
  // A part of a transposed matrix needs all of it.
  const auto height = link.transposed ? outputs_ : 1;
  const auto read = [self = shared_from_this(), height](std::int64_t begin, std::int64_t count) {
    std::vector<at::Tensor> parts;
    for (auto row = begin * height; row < (begin + count) * height;) {
      const auto first = row % self->outputs_;
      const auto taken = std::min(self->outputs_ - first, (begin + count) * height - row);
      const auto part = self->read_rows(row / self->outputs_, at::arange(first, first + taken, at::kLong));
      parts.push_back((self->links_.front().transposed ? part.t() : part).flatten());
      row += taken;
    }
    return parts.size() == 1 ? parts.front() : at::cat(parts);
  };
  return LazyTensor::from_rows(dtype_, {std::ssize(matrices_) * outputs_ / height, height * inputs_}, read)
      .reshape(shape);
}

std::optional<detail::CodedRows> LinkedTensor::coded_rows(std::int64_t matrix) const {
  const auto& pieces = matrices_.at(matrix);
  const auto type = pieces.front().type;
  const auto* const codes = find_block_codes(type);
  if (codes == nullptr || std::ranges::count(pieces, type, &Piece::type) != std::ssize(pieces)) return std::nullopt;
  const auto& placed = places();
  std::vector<std::int64_t> runs;
  if (placed.columns.defined()) {
    const auto by_run = placed.columns.view({-1, kRun});
    const auto starts = by_run.select(1, 0).div(kRun, "floor");
    if (!by_run.equal(starts.unsqueeze(1) * kRun + at::arange(kRun, at::kLong))) return std::nullopt;
    runs = list_of(starts);
  }
  std::vector<at::Tensor> mapped;
  for (const auto& piece : pieces) mapped.push_back(piece.rows.map());
  const auto read = [=, rows = placed.rows.defined() ? list_of(placed.rows) : std::vector<std::int64_t>(),
                     name = links_.front().stored, height = piece_shape_[0], inputs = inputs_,
                     weights = block_weights(type),
                     size = block_bytes(type)](std::int64_t row, std::uint8_t* own, float* scales, float* offsets) {
    const auto stored = rows.empty() ? row : rows[row];
    const auto group = codes->form.group;
    const auto* block =
        mapped[stored / height].const_data_ptr<std::uint8_t>() + stored % height * (inputs / weights * size);
    for (std::int64_t i = 0; i < inputs; i += weights, block += size)
      codes->unpack(block, own + i, scales + i / group, offsets + i / group);
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::all_of(scales, scales + inputs / group, is_finite) ||
        !std::all_of(offsets, offsets + inputs / group, is_finite))
      fail(ErrorKind::damaged, in_quotes(name), " has a scale that is not finite. The file is damaged.");
    if (runs.empty()) return;
    reorder_runs(own, kRun, runs);
    reorder_runs(scales, kRun / group, runs);
    reorder_runs(offsets, kRun / group, runs);
  };
  return detail::CodedRows{outputs_, inputs_, codes->form, read};
}

std::optional<Weight> LinkedTensor::weight(std::int64_t matrix, bool holds_codes, at::Device device) const {
  if (const auto rows = holds_codes ? coded_rows(matrix) : std::nullopt) return Weight(*rows, device);
  if (!device.is_cpu()) return std::nullopt;
  return Weight(outputs_, inputs_, [self = shared_from_this(), matrix](const at::Tensor& ids) {
    auto shape = ids.sizes().vec();
    shape.push_back(self->inputs_);
    return self->read_rows(matrix, ids.flatten().to(at::kLong)).view(shape);
  });
}

}  // namespace tokengraft
