#include "formats/gguf/gguf_file.h"

namespace tokengraft {
namespace {

constexpr std::uint32_t kVersion = 3;

void align(Bytes& bytes) {
  constexpr std::uint64_t kAlignment = 32;
  if (const auto over = bytes.size() % kAlignment) bytes.append(Bytes::of_text(std::string(kAlignment - over, '\0')));
}

std::uint32_t ggml_type(DType dtype) { return dtype == DType::F32 ? 0 : dtype == DType::F16 ? 1 : 30; }

}  // namespace

void GgufFile::add(const std::string& name, const LazyTensor& tensor, std::optional<BlockType> type) {
  const auto& shape = tensor.shape();
  put(tensor_list_, name);
  put(tensor_list_, static_cast<std::uint32_t>(shape.size()));
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) put(tensor_list_, *size);
  put(tensor_list_, type ? static_cast<std::uint32_t>(*type) : ggml_type(tensor.dtype()));
  put(tensor_list_, data_.size());
  ++tensor_count_;
  data_.append(type ? quantized_blocks(tensor, *type, name) : tensor.bytes());
  align(data_);
}

Bytes GgufFile::bytes() const {
  std::string start = "GGUF";
  put(start, kVersion);
  put(start, tensor_count_);
  put(start, setting_count_);
  auto file = Bytes::of_text(start + settings_ + tensor_list_);
  align(file);
  file.append(data_);
  return file;
}

}  // namespace tokengraft
