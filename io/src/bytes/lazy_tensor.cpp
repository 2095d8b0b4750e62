#include <algorithm>
#include <cstring>
#include <mutex>

#include <ATen/ATen.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/io/bytes.h"

#include "bytes/system_error.h"

namespace tokengraft {
namespace {

using Type = at::ScalarType;
constexpr auto kScalarTypes = std::to_array<std::pair<DType, Type>>({
    {DType::BOOL, Type::Bool},
    {DType::U8, Type::Byte},
    {DType::I8, Type::Char},
    {DType::I16, Type::Short},
    {DType::U16, Type::UInt16},
    {DType::I32, Type::Int},
    {DType::U32, Type::UInt32},
    {DType::I64, Type::Long},
    {DType::U64, Type::UInt64},
    {DType::F16, Type::Half},
    {DType::BF16, Type::BFloat16},
    {DType::F32, Type::Float},
    {DType::F64, Type::Double},
    {DType::C64, Type::ComplexFloat},
    {DType::F8_E4M3, Type::Float8_e4m3fn},
    {DType::F8_E5M2, Type::Float8_e5m2},
    {DType::F8_E4M3FNUZ, Type::Float8_e4m3fnuz},
    {DType::F8_E5M2FNUZ, Type::Float8_e5m2fnuz},
    {DType::F8_E8M0, Type::Float8_e8m0fnu},
});

std::uint64_t checked_size(DType dtype, const Shape& shape) {
  const auto size = byte_size(dtype, shape);
  if (!size) fail(ErrorKind::usage, dtype_name(dtype), " ", shape_text(shape), " is not a possible tensor.");
  return *size;
}

Shape with_rows(Shape shape, std::int64_t rows) {
  if (shape.empty()) fail(ErrorKind::usage, "A scalar has no rows.");
  shape[0] = rows;
  return shape;
}

/// `tensor` as it is stored: on the CPU, contiguous, and exactly `size` bytes of `dtype`.
at::Tensor stored_form(const at::Tensor& tensor, DType dtype, std::uint64_t size) {
  auto stored = tensor.detach().to(at::kCPU, scalar_type_of(dtype)).resolve_conj().resolve_neg().contiguous();
  if (stored.nbytes() != size) {
    fail(ErrorKind::mismatch, "A computed tensor of shape ", tensor.sizes(), " does not fill the ", size,
         " bytes promised.");
  }
  return stored;
}

void copy_out(const at::Tensor& tensor, std::uint64_t offset, std::span<std::byte> out) {
  std::memcpy(out.data(), static_cast<const std::byte*>(tensor.const_data_ptr()) + offset, out.size());
}

class DeferredSource final : public ByteSource {
 public:
  explicit DeferredSource(std::function<at::Tensor()> compute) : compute_(std::move(compute)) {}
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    const std::scoped_lock lock(mutex_);
    if (!value_.defined()) value_ = compute_();
    copy_out(value_, offset, out);
  }

 private:
  std::function<at::Tensor()> compute_;
  mutable std::mutex mutex_;
  mutable at::Tensor value_;
};

class ComputedRows final : public ByteSource {
 public:
  ComputedRows(DType dtype, std::uint64_t row_bytes, RowSource::Reader read_rows)
      : dtype_(dtype), row_bytes_(row_bytes), read_rows_(std::move(read_rows)) {}

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    const std::uint64_t rows_at_once = std::max<std::uint64_t>(1, (8 << 20) / row_bytes_);
    while (!out.empty()) {
      const auto skip = offset % row_bytes_;
      const auto count = std::min(rows_at_once, (skip + out.size() + row_bytes_ - 1) / row_bytes_);
      const auto rows = read_rows_(static_cast<std::int64_t>(offset / row_bytes_), static_cast<std::int64_t>(count));
      const auto taken = std::min<std::uint64_t>(out.size(), count * row_bytes_ - skip);
      copy_out(stored_form(rows, dtype_, count * row_bytes_), skip, out.first(taken));
      offset += taken;
      out = out.subspan(taken);
    }
  }

 private:
  DType dtype_;
  std::uint64_t row_bytes_;
  RowSource::Reader read_rows_;
};

}  // namespace

at::ScalarType scalar_type_of(DType dtype) {
  for (const auto& [ours, theirs] : kScalarTypes) {
    if (ours == dtype) return theirs;
  }
  fail(ErrorKind::unsupported, "LibTorch has no ", dtype_name(dtype),
       " type. Such a tensor can be inspected and copied, not read.");
}

DType dtype_of(at::ScalarType type) {
  for (const auto& [ours, theirs] : kScalarTypes) {
    if (theirs == type) return ours;
  }
  fail(ErrorKind::unsupported, "safetensors has no type for LibTorch's ", type, ".");
}

RowSource RowSource::of(const at::Tensor& table) {
  if (table.dim() != 2) fail(ErrorKind::usage, "A table must be a matrix, but has shape ", table.sizes(), ".");
  return {table.size(0), table.size(1), [values = table.detach()](std::int64_t begin, std::int64_t count) {
            check_interrupt();
            return values.narrow(0, begin, count).cpu();
          }};
}

LazyTensor::LazyTensor(DType dtype, Shape shape, Bytes bytes)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(std::move(bytes)) {
  if (const auto size = checked_size(dtype_, shape_); size != bytes_.size()) {
    fail(ErrorKind::mismatch, dtype_name(dtype_), " ", shape_text(shape_), " takes ", size, " bytes, not ",
         bytes_.size(), ".");
  }
}

LazyTensor::LazyTensor(const at::Tensor& tensor)
    : LazyTensor(deferred(dtype_of(tensor.scalar_type()), tensor.sizes().vec(), [tensor] { return tensor; })) {}

LazyTensor LazyTensor::from_rows(DType dtype, Shape shape, RowSource::Reader read_rows) {
  const auto source =
      std::make_shared<ComputedRows>(dtype, checked_size(dtype, with_rows(shape, 1)), std::move(read_rows));
  const auto size = checked_size(dtype, shape);
  return {dtype, std::move(shape), Bytes({source, 0, size})};
}

LazyTensor LazyTensor::deferred(DType dtype, Shape shape, std::function<at::Tensor()> compute) {
  const auto size = checked_size(dtype, shape);
  const auto source = std::make_shared<DeferredSource>(
      [dtype, size, compute = std::move(compute)] { return stored_form(compute(), dtype, size); });
  return {dtype, std::move(shape), Bytes({source, 0, size})};
}

std::int64_t LazyTensor::numel() const { return c10::multiply_integers(shape_); }

at::Tensor LazyTensor::load() const {
  auto tensor = at::empty(shape_, scalar_type_of(dtype_));
  bytes_.read(0, {static_cast<std::byte*>(tensor.mutable_data_ptr()), tensor.nbytes()});
  return tensor;
}

at::Tensor LazyTensor::map() const {
  check_interrupt();
  const auto type = scalar_type_of(dtype_);
  if (bytes_.extents().size() != 1) return load();
  const Extent& extent = bytes_.extents().front();
  if (extent.file() == nullptr || extent.offset % at::elementSize(type) != 0) return load();

  const auto lead = extent.offset % ::sysconf(_SC_PAGESIZE);
  const auto length = lead + extent.size;
  void* base = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, extent.file()->descriptor(),
                      static_cast<off_t>(extent.offset - lead));
  if (base == MAP_FAILED) fail_system("map", extent.file()->path());
  return at::from_blob(
      static_cast<std::byte*>(base) + lead, shape_, [base, length](void*) { ::munmap(base, length); }, at::dtype(type));
}

LazyTensor LazyTensor::rows(std::int64_t begin, std::int64_t count) const {
  const auto row_bytes = checked_size(dtype_, with_rows(shape_, 1));
  if (begin < 0 || count < 0 || count > shape_[0] - begin) {
    fail(ErrorKind::usage, "Cannot take ", count, " rows from row ", begin, " of a tensor of shape ",
         shape_text(shape_), ".");
  }
  return {dtype_, with_rows(shape_, count), bytes_.slice(begin * row_bytes, count * row_bytes)};
}

LazyTensor LazyTensor::reshape(Shape shape) const { return {dtype_, std::move(shape), bytes_}; }

LazyTensor LazyTensor::to(DType dtype) const {
  if (dtype == dtype_) return *this;
  const auto read = [flat = reshape({numel()})](std::int64_t begin, std::int64_t count) {
    return flat.rows(begin, count).load();
  };
  return from_rows(dtype, {numel()}, read).reshape(shape_);
}

RowSource LazyTensor::row_source() const {
  const auto width = c10::multiply_integers(with_rows(shape_, 1));
  return {shape_[0], width, [matrix = reshape({shape_[0], width})](std::int64_t begin, std::int64_t count) {
            return matrix.rows(begin, count).map();
          }};
}

}  // namespace tokengraft
