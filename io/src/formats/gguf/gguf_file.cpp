#include "formats/gguf/gguf_file.h"

namespace tokengraft {
namespace {

constexpr std::uint32_t kVersion = 3;

}  // namespace

void GgufFile::set_entry(const std::string& key, std::string entry) {
  const auto [place, is_new] = places_.try_emplace(key, entries_.size());
  (is_new ? entries_.emplace_back() : entries_[place->second]) = Bytes::of_text(std::move(entry));
}

void GgufFile::erase(const std::string& key) {
  if (const auto place = places_.extract(key)) entries_[place.mapped()] = {};
}

void GgufFile::erase_keys(const std::function<bool(std::string_view)>& chosen) {
  for (const auto& place : std::map(places_)) {
    if (chosen(place.first)) erase(place.first);
  }
}

void GgufFile::add(const std::string& name, const LazyTensor& tensor, std::optional<BlockType> type) {
  const auto stored = type ? *type : block_type_of(tensor.dtype());
  add_blocks(name, tensor.shape(), stored, quantized_blocks(tensor, stored, name));
}

void GgufFile::add_blocks(const std::string& name, const Shape& shape, BlockType type, const Bytes& blocks) {
  put(tensor_list_, name);
  put(tensor_list_, static_cast<std::uint32_t>(shape.size()));
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) put(tensor_list_, *size);
  put(tensor_list_, static_cast<std::uint32_t>(type));
  put(tensor_list_, data_.size());
  ++tensor_count_;
  data_.append(blocks);
  align(data_);
}

Bytes GgufFile::bytes() const {
  std::string start = "GGUF";
  put(start, kVersion);
  put(start, tensor_count_);
  put(start, std::uint64_t{places_.size()});
  auto file = Bytes::of_text(start);
  for (const auto& entry : entries_) file.append(entry);
  file.append(Bytes::of_text(tensor_list_));
  align(file);
  file.append(data_);
  return file;
}

void GgufFile::align(Bytes& bytes) const {
  if (const auto over = bytes.size() % alignment_) bytes.append(Bytes::of_text(std::string(alignment_ - over, '\0')));
}

}  // namespace tokengraft
