#include "data/arrow_module.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include <arrow/api.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/properties.h>

namespace tokengraft {
namespace {

constexpr std::int64_t kBatchRows = 256;
constexpr std::int64_t kBatchBytes = std::int64_t{4} << 20;
constexpr std::int64_t kFreeBytes = std::int64_t{256} << 20;
constexpr std::int64_t kMaxRatio = 1000;

void require(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class Value>
Value value_of(arrow::Result<Value> result) {
  require(result.status());
  return std::move(result).ValueUnsafe();
}

/// Writes cells as JSON, so that every container's records go through one parser.
struct CellWriter {
  std::string& out;
  std::size_t most_bytes;

  void text(std::string_view value) const {
    if (out.size() + value.size() > most_bytes)
      throw std::length_error("is longer than " + std::to_string(most_bytes >> 20) + " MiB. Split it.");
    out += '"';
    for (const char c : value) {
      if (static_cast<unsigned char>(c) < 0x20) {
        out.append(c < 0x10 ? "\\u000" : "\\u001").push_back("0123456789abcdef"[c & 0xF]);
        continue;
      }
      if (c == '"' || c == '\\') out += '\\';
      out += c;
    }
    out += '"';
  }

  void real(double value) const {
    std::array<char, 32> digits{};
    const std::string_view written(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
    out += std::isfinite(value) ? written : "null";
    if (written.find_first_of(".en") == std::string_view::npos) out += ".0";
  }

  /// A table gives every object the keys of all, so a null within a cell stands for a key that it did not have.
  void members(const arrow::FieldVector& fields, const arrow::ArrayVector& columns, std::int64_t row) const {
    const bool is_row = out.empty();
    out += '{';
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (!is_row && columns[i]->IsNull(row)) continue;
      if (out.back() != '{') out += ',';
      text(fields[i]->name());
      out += ':';
      cell(*columns[i], row);
    }
    out += '}';
  }

  template <class List>
  void items(const arrow::Array& array, std::int64_t row) const {
    const auto& list = static_cast<const List&>(array);
    out += '[';
    for (std::int64_t i = 0; i < list.value_length(row); ++i) {
      if (i > 0) out += ',';
      if (out.size() > most_bytes) text("");
      cell(*list.values(), list.value_offset(row) + i);
    }
    out += ']';
  }

  void entries(const arrow::MapArray& map, std::int64_t row) const {
    out += '{';
    for (std::int64_t i = map.value_offset(row); i < map.value_offset(row + 1); ++i) {
      if (out.back() != '{') out += ',';
      text(value_of(map.keys()->GetScalar(i))->ToString());
      out += ':';
      cell(*map.items(), i);
    }
    out += '}';
  }

  void extension(const arrow::ExtensionArray& array, std::int64_t row) const {
    if (array.extension_type()->extension_name() != "arrow.json") return cell(*array.storage(), row);
    out += value_of(array.storage()->GetScalar(row))->ToString();
  }

  void cell(const arrow::Array& array, std::int64_t row) const {
    using Type = arrow::Type;
    if (array.IsNull(row)) {
      out += "null";
      return;
    }
    switch (array.type_id()) {
      case Type::STRING:
      case Type::BINARY:
        return text(static_cast<const arrow::BinaryArray&>(array).GetView(row));
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY:
        return text(static_cast<const arrow::LargeBinaryArray&>(array).GetView(row));
      case Type::LIST:
        return items<arrow::ListArray>(array, row);
      case Type::LARGE_LIST:
        return items<arrow::LargeListArray>(array, row);
      case Type::FIXED_SIZE_LIST:
        return items<arrow::FixedSizeListArray>(array, row);
      case Type::MAP:
        return entries(static_cast<const arrow::MapArray&>(array), row);
      case Type::STRUCT:
        return members(array.type()->fields(), static_cast<const arrow::StructArray&>(array).fields(), row);
      case Type::EXTENSION:
        return extension(static_cast<const arrow::ExtensionArray&>(array), row);
      case Type::FLOAT:
        return real(static_cast<const arrow::FloatArray&>(array).Value(row));
      case Type::DOUBLE:
        return real(static_cast<const arrow::DoubleArray&>(array).Value(row));
      case Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        return cell(*coded.dictionary(), coded.GetValueIndex(row));
      }
      default:
        return scalar(array, row);
    }
  }

  void scalar(const arrow::Array& array, std::int64_t row) const {
    const auto type = array.type_id();
    if (type == arrow::Type::INT32) {
      out += std::to_string(static_cast<const arrow::Int32Array&>(array).Value(row));
    } else if (type == arrow::Type::INT64) {
      out += std::to_string(static_cast<const arrow::Int64Array&>(array).Value(row));
    } else if (arrow::is_integer(type) || arrow::is_decimal(type) || type == arrow::Type::BOOL) {
      out += value_of(array.GetScalar(row))->ToString();
    } else {
      text(value_of(array.GetScalar(row))->ToString());
    }
  }
};

/// Gives a file's rows from its batches.
class Rows : public ArrowRows {
 public:
  explicit Rows(const ArrowRequest& request)
      : file_(value_of(arrow::io::ReadableFile::Open(request.path, pool_))), most_bytes_(request.most_row_bytes) {}

  [[nodiscard]] const std::vector<std::string>& column_names() const override { return names_; }

  bool next(std::string& json) override {
    while (!batch_ || row_ == batch_->num_rows()) {
      batch_.reset();
      batch_ = next_batch();
      row_ = 0;
      if (!batch_) return false;
      require(batch_->ValidateFull());
    }
    json.clear();
    CellWriter{json, most_bytes_}.members(batch_->schema()->fields(), batch_->columns(), row_++);
    return true;
  }

 protected:
  /// Null at the end.
  virtual std::shared_ptr<arrow::RecordBatch> next_batch() = 0;

  arrow::MemoryPool* pool_ = arrow::system_memory_pool();
  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::vector<std::string> names_;

 private:
  std::size_t most_bytes_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::int64_t row_ = 0;
};

class ParquetRows final : public Rows {
 public:
  explicit ParquetRows(const ArrowRequest& request) : Rows(request) {
    // A page at a time, as a row group may be the whole file.
    parquet::ReaderProperties pages(pool_);
    pages.enable_buffered_stream();
    pages.set_buffer_size(std::int64_t{1} << 20);
    pages.set_page_checksum_verification(true);
    parquet::arrow::FileReaderBuilder builder;
    require(builder.Open(file_, pages));
    const auto metadata = builder.raw_reader()->metadata();
    std::vector<int> columns;
    for (int i = 0; i < metadata->num_columns(); ++i) {
      const auto& name = metadata->schema()->GetColumnRoot(i)->name();
      if (names_.empty() || names_.back() != name) names_.push_back(name);
      if (request.wants(name)) columns.push_back(i);
    }
    rows_ = metadata->num_rows();
    const auto row_bytes =
        std::max<std::int64_t>(1, checked_size(*metadata, columns) / std::max<std::int64_t>(1, rows_));
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_arrow_extensions_enabled(true);
    batches.set_batch_size(std::clamp<std::int64_t>(kBatchBytes / row_bytes, 1, kBatchRows));
    reader_ = value_of(builder.memory_pool(pool_)->properties(batches)->Build());
    std::vector<int> groups(metadata->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    batches_ = value_of(reader_->GetRecordBatchReader(groups, columns));
  }

  [[nodiscard]] double progress() const override {
    return static_cast<double>(read_) / static_cast<double>(std::max<std::int64_t>(1, rows_));
  }

 private:
  static std::int64_t checked_size(const parquet::FileMetaData& metadata, const std::vector<int>& columns) {
    double stored = 0;
    double whole = 0;
    for (int group = 0; group < metadata.num_row_groups(); ++group) {
      for (const int column : columns) {
        const auto chunk = metadata.RowGroup(group)->ColumnChunk(column);
        stored += static_cast<double>(chunk->total_compressed_size());
        whole += static_cast<double>(std::max(chunk->total_uncompressed_size(), chunk->num_values()));
      }
    }
    if (whole > kFreeBytes && whole > kMaxRatio * stored)
      throw std::length_error("expands to more than " + std::to_string(kMaxRatio) +
                              " times its size, which is the limit.");
    return static_cast<std::int64_t>(std::min(whole, 1e18));
  }

  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    auto batch = value_of(batches_->Next());
    if (batch) read_ += batch->num_rows();
    return batch;
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::int64_t rows_ = 0;
  std::int64_t read_ = 0;
};

/// Arrow's file format, and its stream format, which `datasets` saves.
class IpcRows final : public Rows {
 public:
  explicit IpcRows(const ArrowRequest& request) : Rows(request), size_(value_of(file_->GetSize())) {
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.memory_pool = pool_;
    options.use_threads = false;
    if (value_of(file_->ReadAt(0, std::min<std::int64_t>(size_, 6)))->ToString() == "ARROW1") {
      indexed_ = value_of(arrow::ipc::RecordBatchFileReader::Open(file_, options));
    } else {
      require(file_->Seek(0));
      stream_ = value_of(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
    }
    names_ = (indexed_ ? indexed_->schema() : stream_->schema())->field_names();
    for (int i = 0; i < std::ssize(names_); ++i) {
      if (request.wants(names_[i])) columns_.push_back(i);
    }
  }

  [[nodiscard]] double progress() const override {
    return indexed_ ? static_cast<double>(index_) / std::max(1, indexed_->num_record_batches())
                    : static_cast<double>(file_->Tell().ValueOr(0)) / static_cast<double>(size_);
  }

 private:
  std::shared_ptr<arrow::RecordBatch> next_batch() override {
    if (indexed_ && index_ == indexed_->num_record_batches()) return nullptr;
    const auto batch = value_of(indexed_ ? indexed_->ReadRecordBatch(index_++) : stream_->Next());
    return batch ? value_of(batch->SelectColumns(columns_)) : nullptr;
  }

  std::int64_t size_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  std::vector<int> columns_;
  int index_ = 0;
};

}  // namespace

ArrowRows* tokengraft_open_arrow(const ArrowRequest& request) {
  if (request.is_parquet) return new ParquetRows(request);
  return new IpcRows(request);
}

}  // namespace tokengraft
