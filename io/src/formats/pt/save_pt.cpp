#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/pt.h"

#include "formats/pt/pickle.h"
#include "formats/pt/storage.h"
#include "formats/pt/zip_writer.h"

namespace tokengraft {
namespace {

/// Writes only the opcodes that `torch.load(weights_only=True)` knows.
class Pickler {
 public:
  std::vector<ZipRecord> records(const PtValue& root) && {
    emit(PROTO, 2, 1);
    write(root);
    emit(STOP);
    std::vector<ZipRecord> all = {{"archive/data.pkl", Bytes::of_text(std::move(out_))},
                                  {"archive/byteorder", Bytes::of_text("little")}};
    for (std::size_t key = 0; key < storages_.size(); ++key)
      all.push_back({concat("archive/data/", key), storages_[key]});
    all.push_back({"archive/version", Bytes::of_text("3\n")});
    return all;
  }

 private:
  using enum Opcode;
  using Origin = std::tuple<DType, const ByteSource*, std::uint64_t, std::uint64_t>;

  void emit(Opcode opcode, std::uint64_t operand = 0, int width = 0) {
    out_ += static_cast<char>(opcode);
    append_little_endian(out_, operand, width);
  }

  void write_global(std::string_view module, std::string_view name) {
    emit(GLOBAL);
    out_.append(module).append(1, '\n').append(name).append(1, '\n');
  }

  void write_integer(std::int64_t value) {
    if (std::in_range<std::int32_t>(value)) return emit(BININT, value, 4);
    emit(LONG1, 8, 1);
    append_little_endian(out_, value, 8);
  }

  void write_real(double value) {
    emit(BINFLOAT, std::bit_cast<std::uint64_t>(value), 8);
    std::reverse(out_.end() - 8, out_.end());
  }

  void write_string(std::string_view text) {
    require_utf8(text, "a string to save in a PyTorch file");
    emit(BINUNICODE, text.size(), 4);
    out_ += text;
  }

  void write_tuple(const Shape& values) {
    emit(MARK);
    for (const std::int64_t value : values) write_integer(value);
    emit(TUPLE);
  }

  /// Tensors that are the very same bytes share a storage, so tied weights load tied.
  std::size_t storage_key(const LazyTensor& tensor) {
    std::vector<Origin> origins;
    for (const Extent& extent : tensor.bytes().extents()) {
      origins.emplace_back(tensor.dtype(), extent.source.get(), extent.offset, extent.size);
    }
    if (tensor.bytes().size() > 0) {
      const auto [entry, is_new] = keys_.emplace(std::move(origins), storages_.size());
      if (!is_new) return entry->second;
    }
    storages_.push_back(tensor.bytes());
    return storages_.size() - 1;
  }

  void write_storage(const LazyTensor& tensor, const TorchType& type) {
    emit(MARK);
    write_string("storage");
    type.is_storage() ? write_global("torch", type.name) : write_global("torch.storage", "UntypedStorage");
    write_string(std::to_string(storage_key(tensor)));
    write_string("cpu");
    write_integer(type.is_storage() ? tensor.numel() : static_cast<std::int64_t>(tensor.bytes().size()));
    emit(TUPLE);
    emit(BINPERSID);
  }

  void write_tensor(const LazyTensor& tensor) {
    const auto* type = std::ranges::find(kTorchTypes, tensor.dtype(), &TorchType::dtype);
    if (type == kTorchTypes.end()) {
      fail(ErrorKind::unsupported, "A PyTorch file cannot hold a tensor of ", dtype_name(tensor.dtype()),
           ". Save as safetensors instead.");
    }
    const Shape& shape = tensor.shape();
    Shape strides(shape.size(), 1);
    if (tensor.numel() > 0) {
      for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
    }

    write_global("torch._utils", type->is_storage() ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    emit(MARK);
    write_storage(tensor, *type);
    write_integer(0);
    write_tuple(shape);
    write_tuple(strides);
    emit(NEWFALSE);                              // requires_grad
    write_global("collections", "OrderedDict");  // No hooks.
    emit(EMPTY_TUPLE);
    emit(REDUCE);
    if (!type->is_storage()) write_global("torch", type->name);
    emit(TUPLE);
    emit(REDUCE);
  }

  void write(const PtValue& value) {
    if (value.is_none()) return emit(NONE);
    if (const auto* flag = value.get_if<bool>()) return emit(*flag ? NEWTRUE : NEWFALSE);
    if (const auto* integer = value.get_if<std::int64_t>()) return write_integer(*integer);
    if (const auto* real = value.get_if<double>()) return write_real(*real);
    if (const auto* text = value.get_if<std::string>()) return write_string(*text);
    if (const auto* tensor = value.get_if<LazyTensor>()) return write_tensor(*tensor);
    if (const auto* list = value.get_if<PtValue::List>()) {
      emit(EMPTY_LIST);
      emit(MARK);
      for (const PtValue& item : *list) write(item);
      return emit(APPENDS);
    }
    if (const auto* dict = value.get_if<PtValue::Dict>()) {
      emit(EMPTY_DICT);
      emit(MARK);
      for (const auto& [key, item] : *dict) {
        write_string(key);
        write(item);
      }
      return emit(SETITEMS);
    }
    fail(ErrorKind::unsupported, "Cannot save ", value.description(), ", as only its name was read. Leave it out.");
  }

  std::string out_;
  std::vector<Bytes> storages_;
  std::map<std::vector<Origin>, std::size_t> keys_;
};

}  // namespace

Bytes pt_bytes(const PtValue& value) { return zip_bytes(Pickler().records(value)); }

void save_pt(const PtValue& value, const std::filesystem::path& target, const WriteOptions& options,
             const std::vector<std::filesystem::path>& sources) {
  check_target(target, options, sources);
  save_file(pt_bytes(value), target, options, sources);
}

}  // namespace tokengraft
