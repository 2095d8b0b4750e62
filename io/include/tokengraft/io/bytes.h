#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// Bytes that can be read at any offset, from any thread: a file, memory, or a computation.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual void read(std::uint64_t offset, std::span<std::byte> out) const = 0;
};

/// An open regular file. It stays readable if its name is replaced.
class InputFile final : public ByteSource {
 public:
  /// Refuses a Git LFS pointer.
  static std::shared_ptr<const InputFile> open(const std::filesystem::path& path);

  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() override;

  void read(std::uint64_t offset, std::span<std::byte> out) const override;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
};

struct Extent {
  std::shared_ptr<const ByteSource> source;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  /// Null unless the bytes lie in a file.
  [[nodiscard]] const InputFile* file() const { return dynamic_cast<const InputFile*>(source.get()); }
};

/// A run of bytes, not yet read, joined from extents. Copying and slicing read nothing.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(Extent extent);
  static Bytes of_file(const std::filesystem::path& path);
  static Bytes of_text(std::string text);

  void append(const Bytes& more);
  [[nodiscard]] Bytes slice(std::uint64_t offset, std::uint64_t size) const;
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  [[nodiscard]] std::string text() const;

  [[nodiscard]] std::uint64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  [[nodiscard]] const std::vector<Extent>& extents() const { return extents_; }

 private:
  void append(Extent extent);

  std::vector<Extent> extents_;
  std::vector<std::uint64_t> ends_;  ///< Where each extent ends in the run.
};

/// Compares contents, a block at a time, stopping at the first difference.
bool same_bytes(const Bytes& a, const Bytes& b);

/// The most that is read whole as text: a tokenizer, an index, a token list.
inline constexpr std::uint64_t kMaxTextBytes = std::uint64_t{1} << 30;

/// Both throw an error that names `path`.
void require_text_size(std::uint64_t size, const std::filesystem::path& path);
void refuse_lfs_pointer(const Bytes& content, const std::filesystem::path& path);

/// A whole file or pipe, up to kMaxTextBytes.
std::string read_text(const std::filesystem::path& path);

/// The element types of safetensors, in its spelling.
enum class DType : std::uint8_t {
  BOOL,
  U8,
  I8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  F16,
  BF16,
  F32,
  F64,
  C64,
  F8_E4M3,
  F8_E5M2,
  F8_E4M3FNUZ,
  F8_E5M2FNUZ,
  F8_E8M0,
  F4,
  F6_E2M3,
  F6_E3M2,
};

using Shape = std::vector<std::int64_t>;

std::string_view dtype_name(DType dtype);
std::optional<DType> find_dtype(std::string_view name);
int dtype_bits(DType dtype);

/// F16, BF16, F32 or F64: the types that hold weights as they are, with no scale beside them.
bool is_plain_float(DType dtype);

/// "bf16", "f16" or "f32", or PyTorch's names for them, in any letter case.
DType parse_float_dtype(std::string_view name);

/// Empty if a size is negative, the product overflows, or the elements do not fill whole bytes.
std::optional<std::uint64_t> byte_size(DType dtype, const Shape& shape);

/// "[3, 4]"
std::string shape_text(const Shape& shape);

/// A [rows, width] table that is read a few rows at a time, so that it need not be in memory.
struct RowSource {
  /// Returns rows [begin, begin + count), on the CPU. The caller does not write to them.
  using Reader = std::function<at::Tensor(std::int64_t begin, std::int64_t count)>;

  std::int64_t rows = 0;
  std::int64_t width = 0;
  Reader read;

  /// The rows of a matrix on any device.
  static RowSource of(const at::Tensor& table);
};

/// Both throw for a type that the other side lacks.
at::ScalarType scalar_type_of(DType dtype);
DType dtype_of(at::ScalarType type);

/// A tensor that knows its dtype, its shape and where its contiguous bytes come from. Copies are cheap.
class LazyTensor {
 public:
  LazyTensor() = default;
  LazyTensor(DType dtype, Shape shape, Bytes bytes);

  /// Shares `tensor` if it is contiguous and on the CPU.
  explicit LazyTensor(const at::Tensor& tensor);

  /// A tensor whose rows (slices of the first axis) are computed each time that they are read.
  static LazyTensor from_rows(DType dtype, Shape shape, RowSource::Reader read_rows);

  /// A tensor that is computed when first read, and then kept.
  static LazyTensor deferred(DType dtype, Shape shape, std::function<at::Tensor()> compute);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Bytes& bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t numel() const;

  /// Reads into memory of its own.
  [[nodiscard]] at::Tensor load() const;

  /// A private mapping of its own where the bytes lie aligned in one file, else `load()`. Writes never reach the file.
  [[nodiscard]] at::Tensor map() const;

  /// `count` slices of the first axis, from `begin`.
  [[nodiscard]] LazyTensor rows(std::int64_t begin, std::int64_t count) const;

  [[nodiscard]] LazyTensor reshape(Shape shape) const;

  /// Converts as it is read.
  [[nodiscard]] LazyTensor to(DType dtype) const;

  /// The rows of a matrix, or the entries of a vector as rows of width 1.
  [[nodiscard]] RowSource row_source() const;

 private:
  DType dtype_ = DType::F32;
  Shape shape_ = {0};
  Bytes bytes_;
};

using TensorMap = std::map<std::string, LazyTensor>;

}  // namespace tokengraft
