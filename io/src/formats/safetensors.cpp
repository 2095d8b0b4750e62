#include "tokengraft/io/safetensors.h"

#include <algorithm>
#include <bit>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"

namespace tokengraft {
namespace {

static_assert(std::endian::native == std::endian::little, "Every format that we read is little-endian.");

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::size_t kMaxRank = 64;
constexpr const char* kMetadataKey = "__metadata__";

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  std::uint64_t begin;
  std::uint64_t end;
};

bool is_size_list(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, [](const Json& size) {
           return size.is_number_unsigned() && size.get<std::int64_t>() >= 0;
         });
}

Entry read_entry(const std::string& name, const Json& value, const std::filesystem::path& path) {
  const auto where = [&] { return concat(path, ": tensor ", in_quotes(name)); };
  if (!value.is_object() || !value.contains("dtype") || !value.contains("shape") || !value.contains("data_offsets") ||
      !value["dtype"].is_string()) {
    fail(ErrorKind::damaged, where(), " must have a dtype, a shape and data_offsets.");
  }
  const auto dtype = find_dtype(value["dtype"].get<std::string>());
  if (!dtype)
    fail(ErrorKind::unsupported, where(), " has the unknown dtype ", in_quotes(value["dtype"].get<std::string>()), ".");
  if (!is_size_list(value["shape"])) fail(ErrorKind::damaged, where(), " has a shape that is not a list of sizes.");
  if (value["shape"].size() > kMaxRank)
    fail(ErrorKind::limit, where(), " has more axes than the limit of ", kMaxRank, ".");
  const Json& offsets = value["data_offsets"];
  if (!is_size_list(offsets) || offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(ErrorKind::damaged, where(), " has data_offsets that are not a begin and an end.");
  }

  Entry entry{name, *dtype, value["shape"].get<Shape>(), offsets[0], offsets[1]};
  const auto size = byte_size(entry.dtype, entry.shape);
  if (!size)
    fail(ErrorKind::damaged, where(), " has shape ", shape_text(entry.shape),
         ", whose size overflows or is not whole bytes.");
  if (*size != entry.end - entry.begin) {
    fail(ErrorKind::damaged, where(), " is ", dtype_name(entry.dtype), " ", shape_text(entry.shape), ", which takes ",
         *size, " bytes, but its range has ", entry.end - entry.begin, ".");
  }
  return entry;
}

Metadata read_metadata(const Json& value, const std::filesystem::path& path) {
  if (value.is_null()) return {};
  if (!value.is_object() || !std::ranges::all_of(value, &Json::is_string))
    fail(ErrorKind::damaged, path, ": __metadata__ must map names to strings.");
  return value.get<Metadata>();
}

std::string read_header(const Bytes& file, const std::filesystem::path& path) {
  if (file.size() < kLengthBytes)
    fail(ErrorKind::damaged, path, " is truncated: ", file.size(), " bytes cannot hold a safetensors header.");
  std::uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes) {
    fail(ErrorKind::limit, path, " declares a header of ", length, " bytes, over the limit of ", kMaxHeaderBytes,
         ". It is damaged, or not a safetensors file.");
  }
  if (length > file.size() - kLengthBytes) {
    fail(ErrorKind::damaged, path, " is truncated: its header needs ", length, " bytes, but only ",
         file.size() - kLengthBytes, " follow. Download it again.");
  }
  auto header = file.slice(kLengthBytes, length).text();
  // The JSON parser would take a NUL for the end of its input.
  if (header.find('\0') != std::string::npos) fail(ErrorKind::damaged, path, " has a NUL byte in its header.");
  return header;
}

void require_tiling(std::vector<Entry>& entries, std::uint64_t data_bytes, const std::filesystem::path& path) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::uint64_t end = 0;
  for (const auto& entry : entries) {
    if (entry.begin != end) {
      fail(ErrorKind::damaged, path, ": tensor ", in_quotes(entry.name),
           entry.begin < end ? " overlaps" : " leaves a gap after", " the one before it: it begins at ", entry.begin,
           ", not ", end, ".");
    }
    end = entry.end;
  }
  if (end > data_bytes)
    fail(ErrorKind::damaged, path, " is truncated: its tensors need ", end, " bytes, but it holds ", data_bytes,
         ". Download it again.");
  if (end < data_bytes)
    fail(ErrorKind::damaged, path, " has ", data_bytes - end, " trailing bytes that belong to no tensor.");
}

}  // namespace

Safetensors open_safetensors(const std::filesystem::path& path) { return open_safetensors(Bytes::of_file(path), path); }

Safetensors open_safetensors(const Bytes& file, const std::filesystem::path& path) {
  const auto text = read_header(file, path);
  const auto header = parse_json(text, concat("The header of ", path));
  if (!header.is_object()) fail(ErrorKind::damaged, "The header of ", path, " is not a JSON object.");

  Safetensors content;
  std::vector<Entry> entries;
  for (const auto& [name, value] : header.items()) {
    if (name == kMetadataKey) {
      content.metadata = read_metadata(value, path);
    } else {
      entries.push_back(read_entry(name, value, path));
    }
  }
  const auto start = kLengthBytes + text.size();
  require_tiling(entries, file.size() - start, path);
  for (const auto& entry : entries) {
    content.tensors.emplace(
        entry.name, LazyTensor(entry.dtype, entry.shape, file.slice(start + entry.begin, entry.end - entry.begin)));
  }
  return content;
}

Bytes safetensors_bytes(const Safetensors& content) {
  if (content.tensors.contains(kMetadataKey))
    fail(ErrorKind::usage, "safetensors cannot hold a tensor named '__metadata__'.");
  // Wide types first, which leaves every tensor aligned.
  std::vector<const TensorMap::value_type*> order;
  order.reserve(content.tensors.size());
  for (const auto& item : content.tensors) order.push_back(&item);
  std::ranges::stable_sort(order, std::greater{}, [](const auto* item) { return dtype_bits(item->second.dtype()); });

  std::string header = "{";
  if (!content.metadata.empty()) header += concat('"', kMetadataKey, "\":", dump_json(content.metadata));
  Bytes data;
  for (const auto* item : order) {
    const auto& [name, tensor] = *item;
    header += concat(header.size() > 1 ? "," : "", dump_json(name), R"(:{"dtype":")", dtype_name(tensor.dtype()),
                     R"(","shape":)", dump_json(tensor.shape()), R"(,"data_offsets":[)", data.size(), ',',
                     data.size() + tensor.bytes().size(), "]}");
    data.append(tensor.bytes());
  }
  header += '}';
  header.append((kLengthBytes - header.size() % kLengthBytes) % kLengthBytes, ' ');
  const std::uint64_t length = header.size();
  if (length > kMaxHeaderBytes)
    fail(ErrorKind::limit, "The safetensors header would take ", length, " bytes, over the limit of ", kMaxHeaderBytes,
         ".");

  auto file = Bytes::of_text(std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + header);
  file.append(data);
  return file;
}

void save_safetensors(const Safetensors& content, const std::filesystem::path& target, const WriteOptions& options) {
  save_file(safetensors_bytes(content), target, options);
}

}  // namespace tokengraft
