#include "tokengraft/io/matrix_file.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/io/safetensors.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// What follows 'key': in the header, which is a Python dict.
std::string npy_field(const std::string& header, const std::string& key) {
  const auto at = header.find('\'' + key + "':");
  return at == std::string::npos
             ? ""
             : header.substr(std::min(header.size(), header.find_first_not_of(' ', at + key.size() + 3)));
}

[[noreturn]] void refuse_quantized(const fs::path& path, bool is_signed) {
  fail(ErrorKind::unsupported, path, " holds ", is_signed ? "int8" : "uint8",
       " numbers: quantised vectors without their ranges, or packed binary ones. Give floating-point vectors, as "
       "'tokengraft embed' writes by default.");
}

LazyTensor open_npy(const Bytes& file, const fs::path& path) {
  constexpr std::uint64_t kLongestHeader = 1 << 16;
  const auto start = file.slice(0, std::min(file.size(), kLongestHeader)).text();
  const auto end = start.find('\n', 10);
  const auto header = start.substr(0, end);
  const auto type = npy_field(header, "descr").substr(0, 5);
  if (type == "'|i1'" || type == "'|u1'") refuse_quantized(path, type[2] == 'i');
  if (end == std::string::npos || (type != "'<f2'" && type != "'<f4'" && type != "'<f8'"))
    fail(ErrorKind::unsupported, path, " holds NumPy's ", in_quotes(type),
         ". Supported: little-endian float16, float32 and float64.");
  const auto dtype = type[3] == '2' ? DType::F16 : type[3] == '4' ? DType::F32 : DType::F64;
  auto sizes = npy_field(header, "shape");
  sizes.resize(std::min(sizes.size(), sizes.find(')')));
  std::ranges::replace_if(sizes, [](char c) { return c == '(' || c == ','; }, ' ');
  std::istringstream words(sizes);
  Shape shape;
  for (std::int64_t size = 0; words >> size;) shape.push_back(size);
  const auto data = file.slice(end + 1, file.size() - end - 1);
  if (byte_size(dtype, shape) != data.size())
    fail(ErrorKind::damaged, path, " has ", data.size(), " bytes of data, which is not what its shape, ",
         shape_text(shape), ", takes.");
  if (shape.size() != 2 || !npy_field(header, "fortran_order").starts_with("True")) return {dtype, shape, data};
  return LazyTensor(LazyTensor(dtype, {shape[1], shape[0]}, data).load().t());
}

std::vector<std::string> token_list(const Json& list, const fs::path& path) {
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string))
    fail(ErrorKind::damaged, path, " must list its tokens as strings.");
  return list;
}

void require_version(const Json& version, const fs::path& path) {
  if (version != 1 && version != "1")
    fail(ErrorKind::unsupported, path, " has version ", printable(version.dump()),
         ", but this release reads version 1.");
}

}  // namespace

StoredMatrix open_matrix(const fs::path& path) {
  const auto file = Bytes::of_file(path);
  StoredMatrix matrix{.sources = {path}};
  if (file.size() > kNpyMagic.size() && file.slice(0, kNpyMagic.size()).text() == kNpyMagic) {
    matrix.values = open_npy(file, path);
    if (const auto names = fs::path(path).replace_extension(".tokens.json"); fs::exists(names)) {
      auto list = parse_config(read_text(names), concat(names));
      require_version(Json(list["version"]), names);
      matrix.tokens = token_list(Json(list["tokens"]), names);
      matrix.sources.push_back(names);
    }
  } else {
    if (path.extension() != ".safetensors")
      fail(ErrorKind::unsupported, path, " is neither a .npy nor a .safetensors file.");
    auto [tensors, metadata] = open_safetensors(path);
    if (tensors.size() != 1 && !tensors.contains("embeddings"))
      fail(ErrorKind::usage, path, " holds ", tensors.size(), " tensors, and none is called 'embeddings'.");
    matrix.values = tensors.size() == 1 ? tensors.begin()->second : tensors.at("embeddings");
    if (metadata.contains("tokens") && metadata.contains("version")) {
      require_version(metadata.at("version"), path);
      matrix.tokens = token_list(parse_json(metadata.at("tokens"), concat("The tokens of ", path)), path);
    }
  }
  const auto& shape = matrix.values.shape();
  if (const auto dtype = matrix.values.dtype(); dtype == DType::I8 || dtype == DType::U8)
    refuse_quantized(path, dtype == DType::I8);
  if (shape.size() != 2 || matrix.values.numel() == 0 || !is_plain_float(matrix.values.dtype()))
    fail(ErrorKind::usage, path, " holds ", dtype_name(matrix.values.dtype()), " ", shape_text(shape),
         ", not a matrix of floating-point numbers.");
  if (!matrix.tokens.empty() && std::ssize(matrix.tokens) != shape[0])
    fail(ErrorKind::mismatch, path, " has ", shape[0], " rows, but ", matrix.tokens.size(),
         " tokens are listed for it.");
  return matrix;
}

Bytes npy_bytes(const LazyTensor& matrix) {
  constexpr std::size_t kAlignment = 64;
  const auto magic = concat(kNpyMagic, '\1', '\0');
  const std::map<DType, const char*> types = {
      {DType::F32, "<f4"}, {DType::F64, "<f8"}, {DType::I8, "|i1"}, {DType::U8, "|u1"}};
  const auto stored = types.contains(matrix.dtype()) ? matrix : matrix.to(DType::F32);
  auto header = concat("{'descr': '", types.at(stored.dtype()), "', 'fortran_order': False, 'shape': (",
                       matrix.shape()[0], ", ", matrix.shape()[1], "), }");
  header.append(kAlignment - 1 - (magic.size() + 2 + header.size()) % kAlignment, ' ').push_back('\n');
  auto bytes = Bytes::of_text(magic + static_cast<char>(header.size()) + '\0' + header);
  bytes.append(stored.bytes());
  return bytes;
}

}  // namespace tokengraft
