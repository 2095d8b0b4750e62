#include "formats/gguf/read/gguf_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <iomanip>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

constexpr std::array<std::uint64_t, 13> kItemBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr std::uint32_t kMostAxes = 4;
constexpr std::uint64_t kMostAlignment = 1 << 20;

template <class Number>
Number number_at(std::string_view bytes, std::size_t index) {
  Number value;
  std::memcpy(&value, bytes.data() + index * sizeof value, sizeof value);
  return value;
}

/// Reads a file from its start, and keeps what it has read.
class HeaderCursor {
 public:
  HeaderCursor(const Bytes& file, const std::string& what) : file_(file), what_(what) {}

  [[nodiscard]] std::uint64_t place() const { return place_; }
  [[nodiscard]] std::string release() { return std::move(content_); }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorKind::damaged, what_, " is a damaged GGUF file: ", parts..., ".");
  }

  /// Refuses a count that the rest of the file, or the limit, has no room for.
  void require_room(std::uint64_t count, std::uint64_t each) const {
    if (count > (file_.size() - place_) / each) {
      fail(ErrorKind::damaged, what_, " is truncated or damaged: at byte ", place_,
           " its header calls for more than the file's ", file_.size(), " bytes. Download it again.");
    }
    if (count > (kMaxGgufHeaderBytes - place_) / each)
      fail(ErrorKind::limit, what_, " has a header past the limit of ", kMaxGgufHeaderBytes >> 20, " MiB.");
  }

  /// Valid until the next call.
  std::string_view take(std::uint64_t count, std::uint64_t each = 1) {
    if (count > content_.size() || place_ + count * each > content_.size()) read_on(count, each);
    place_ += count * each;
    return std::string_view(content_).substr(place_ - count * each, count * each);
  }

  template <class Number>
  Number next() {
    return number_at<Number>(take(sizeof(Number)), 0);
  }

  std::string_view text() { return take(next<std::uint64_t>()); }

 private:
  void read_on(std::uint64_t count, std::uint64_t each) {
    require_room(count, each);
    const auto held = content_.size();
    content_.resize(std::min(file_.size(), std::max(place_ + count * each, held + held / 4 + (1 << 16))));
    file_.read(held, std::as_writable_bytes(std::span(content_)).subspan(held));
  }

  const Bytes& file_;
  const std::string& what_;
  std::string content_;
  std::uint64_t place_ = 0;
};

/// A key by its places, as the cursor's bytes may still move.
struct KeyPlaces {
  GgufKey key;
  std::uint64_t start = 0;
  std::uint64_t name_size = 0;
  std::uint64_t items = 0;
  std::uint64_t end = 0;
};

void read_version(HeaderCursor& cursor, const std::string& what) {
  if (cursor.take(kGgufMagic.size()) != kGgufMagic) cursor.refuse("it does not start with GGUF");
  const auto version = cursor.next<std::uint32_t>();
  if (version == 2 || version == 3) return;
  if (version == 2U << 24 || version == 3U << 24)
    fail(ErrorKind::unsupported, what, " is a big-endian GGUF file. Supported: little-endian.");
  fail(ErrorKind::unsupported, what, " is GGUF version ", version, ". Supported: 2 and 3.");
}

KeyPlaces read_key(HeaderCursor& cursor) {
  KeyPlaces places{.start = cursor.place()};
  const auto whole_name = cursor.text();
  places.name_size = whole_name.size();
  const auto name = in_quotes(whole_name.substr(0, 256));
  const auto next_type = [&] {
    const auto number = cursor.next<std::uint32_t>();
    if (number >= kItemBytes.size()) cursor.refuse("the key ", name, " has the unknown type ", number);
    return static_cast<GgufType>(number);
  };
  auto& key = places.key;
  key.item_type = key.type = next_type();
  if (key.type == GgufType::array) {
    key.item_type = next_type();
    if (key.item_type == GgufType::array) cursor.refuse("the key ", name, " holds arrays within an array");
    key.count = cursor.next<std::uint64_t>();
  }
  places.items = cursor.place();
  if (key.item_type == GgufType::string) {
    cursor.require_room(key.count, sizeof(std::uint64_t));
    for (std::uint64_t i = 0; i < key.count; ++i) (void)cursor.text();
  } else {
    (void)cursor.take(key.count, kItemBytes.at(static_cast<std::size_t>(key.item_type)));
  }
  places.end = cursor.place();
  return places;
}

struct ListedTensor {
  StoredTensor tensor;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

ListedTensor read_tensor(HeaderCursor& cursor, const std::string& what) {
  ListedTensor listed{{.name = std::string(cursor.text())}};
  auto& tensor = listed.tensor;
  const auto name = in_quotes(tensor.name);
  if (tensor.name != printable(tensor.name)) cursor.refuse("the name of the tensor ", name, " is not plain text");
  const auto axes = cursor.next<std::uint32_t>();
  if (axes > kMostAxes) cursor.refuse(name, " has ", axes, " axes, and the format allows ", kMostAxes);
  for (std::uint32_t i = 0; i < axes; ++i) tensor.shape.insert(tensor.shape.begin(), cursor.next<std::int64_t>());
  const auto number = cursor.next<std::uint32_t>();
  const auto type = find_block_type(number);
  if (!type) {
    fail(ErrorKind::unsupported, what, " holds ", name, " in the type with the number ", number,
         ", which this build's ggml has dropped or does not know yet.");
  }
  tensor.type = *type;
  const auto size = blocks_size(*type, tensor.shape);
  if (!size)
    cursor.refuse(name, " has the shape ", shape_text(tensor.shape), ", which ", block_type_name(*type),
                  " cannot have");
  listed.size = *size;
  listed.offset = cursor.next<std::uint64_t>();
  return listed;
}

/// Gives each tensor its bytes, which must lie in the file, aligned and apart from the others'.
void place_tensors(std::vector<ListedTensor>& tensors, const Bytes& file, const HeaderCursor& cursor,
                   const GgufHeader& header) {
  const auto start = (cursor.place() + header.alignment - 1) / header.alignment * header.alignment;
  const auto room = file.size() - std::min(start, file.size());
  std::map<std::uint64_t, const ListedTensor*> by_offset;
  for (auto& listed : tensors) {
    const auto name = in_quotes(listed.tensor.name);
    if (listed.offset % header.alignment != 0)
      cursor.refuse(name, " does not start at a multiple of ", header.alignment);
    if (listed.size == 0) continue;
    if (listed.offset > room || listed.size > room - listed.offset) {
      fail(ErrorKind::damaged, header.what, " is truncated or damaged: ", name, " reaches past the end of its ",
           file.size(), " bytes. Download it again.");
    }
    if (!by_offset.emplace(listed.offset, &listed).second) cursor.refuse(name, " overlaps another tensor");
    listed.tensor.bytes = file.slice(start + listed.offset, listed.size);
  }
  std::uint64_t end = 0;
  for (const auto& [offset, listed] : by_offset) {
    if (offset < end) cursor.refuse(in_quotes(listed->tensor.name), " overlaps another tensor");
    end = offset + listed->size;
  }
}

/// "-00002-of-00003.gguf"
std::string part_ending(std::int64_t index, std::int64_t count) {
  return concat('-', std::setfill('0'), std::setw(5), index + 1, "-of-", std::setw(5), count, ".gguf");
}

/// The double with the digits that the f32 was written from: 1e-05, and not 9.99999974e-06.
double as_written(float value) {
  std::array<char, 32> digits{};
  double result = value;
  std::from_chars(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr, result);
  return result;
}

}  // namespace

GgufHeader GgufHeader::read(const Bytes& file, const std::string& what) {
  HeaderCursor cursor(file, what);
  read_version(cursor, what);
  const auto tensor_count = cursor.next<std::uint64_t>();
  const auto key_count = cursor.next<std::uint64_t>();
  if (tensor_count > kMaxGgufTensors || key_count > kMaxGgufKeys) {
    fail(ErrorKind::limit, what, " claims ", tensor_count, " tensors and ", key_count, " keys. The limits are ",
         kMaxGgufTensors, " and ", kMaxGgufKeys, ".");
  }
  std::vector<KeyPlaces> keys;
  std::vector<ListedTensor> tensors;
  while (keys.size() < key_count) keys.push_back(read_key(cursor));
  while (tensors.size() < tensor_count) tensors.push_back(read_tensor(cursor, what));

  GgufHeader header;
  header.what = what;
  header.content_ = std::make_shared<const std::string>(cursor.release());
  const std::string_view content = *header.content_;
  for (auto [key, start, name_size, items, end] : keys) {
    key.name = content.substr(start + sizeof(std::uint64_t), name_size);
    key.items = content.substr(items, end - items);
    key.entry = content.substr(start, end - start);
    if (!header.key_places_.emplace(key.name, header.keys.size()).second)
      cursor.refuse("it has the key ", in_quotes(key.name), " twice");
    header.keys.push_back(key);
  }
  header.alignment = header.integer("general.alignment").value_or(32);
  if (!std::has_single_bit(header.alignment) || header.alignment > kMostAlignment)
    cursor.refuse("general.alignment is ", header.alignment, ", and must be a power of two up to ", kMostAlignment);
  place_tensors(tensors, file, cursor, header);
  for (auto& listed : tensors) header.list(std::move(listed.tensor));
  return header;
}

GgufHeader GgufHeader::open(const std::filesystem::path& path) {
  auto header = read(Bytes::of_file(path), concat(path));
  const auto count = header.integer("split.count").value_or(1);
  if (count <= 1) return header;
  const auto index = header.integer("split.no").value_or(0);
  if (index < 0 || index >= count)
    fail(ErrorKind::damaged, path, " has split.no ", index, ", which is none of its ", count, " parts.");
  const auto name = path.string();
  const auto ending = part_ending(index, count);
  if (!name.ends_with(ending)) {
    fail(ErrorKind::usage, path, " is part ", index + 1, " of ", count,
         " of a split GGUF file, so its name must end in ", ending, " for the others to be found.");
  }
  const auto part_at = [&](std::int64_t i) {
    return std::filesystem::path(name.substr(0, name.size() - ending.size()) + part_ending(i, count));
  };
  if (index > 0)
    fail(ErrorKind::usage, path, " is part ", index + 1, " of a split GGUF file. Name the first, ", part_at(0), ".");
  for (std::int64_t i = 1; i < count; ++i) {
    const auto other = header.other_parts.emplace_back(part_at(i));
    if (!std::filesystem::exists(other))
      fail(ErrorKind::not_found, other, " is missing. It is part ", i + 1, " of the ", count, " of a split GGUF file.");
    auto part = read(Bytes::of_file(other), concat(other));
    if (part.integer("split.no") != i || part.integer("split.count") != count)
      fail(ErrorKind::mismatch, other, " is not part ", i + 1, " of ", count, ", by its own split.no and split.count.");
    for (auto& tensor : part.tensors) header.list(std::move(tensor));
  }
  if (const auto stated = header.integer("split.tensors.count"); stated && stated != std::ssize(header.tensors)) {
    fail(ErrorKind::mismatch, "The parts of ", path, " hold ", header.tensors.size(), " tensors, but it calls for ",
         *stated, ". They are not of one model.");
  }
  return header;
}

void GgufHeader::list(StoredTensor added) {
  if (tensors.size() == kMaxGgufTensors) fail(ErrorKind::limit, what, " has more than ", kMaxGgufTensors, " tensors.");
  if (!tensor_places_.emplace(added.name, tensors.size()).second)
    fail(ErrorKind::damaged, what, " is a damaged GGUF file: it has the tensor ", in_quotes(added.name), " twice.");
  tensors.push_back(std::move(added));
}

const GgufKey* GgufHeader::key(std::string_view name) const {
  const auto found = key_places_.find(name);
  return found == key_places_.end() ? nullptr : &keys[found->second];
}

const StoredTensor* GgufHeader::tensor(std::string_view name) const {
  const auto found = tensor_places_.find(name);
  return found == tensor_places_.end() ? nullptr : &tensors[found->second];
}

void GgufHeader::refuse_kind(std::string_view name, const char* expected) const {
  fail(ErrorKind::damaged, what, " is a damaged GGUF file: its ", in_quotes(name), " must hold ", expected, ".");
}

bool GgufHeader::has_single(std::string_view name) const {
  const auto* found = key(name);
  if (found != nullptr && found->type == GgufType::array) refuse_kind(name, "one value, and not an array");
  return found != nullptr;
}

const GgufKey* GgufHeader::list_at(std::string_view name) const {
  const auto* found = key(name);
  if (found != nullptr && found->count > kMaxGgufItems)
    fail(ErrorKind::limit, what, " has ", found->count, " items in ", in_quotes(name), ". The limit is ", kMaxGgufItems,
         ".");
  return found;
}

std::optional<std::int64_t> GgufHeader::integer(std::string_view name) const {
  return has_single(name) ? std::optional(integers(name).front()) : std::nullopt;
}

std::optional<double> GgufHeader::number(std::string_view name) const {
  if (!has_single(name)) return std::nullopt;
  const double value = numbers(name).front();
  if (!std::isfinite(value)) refuse_kind(name, "a finite number");
  return key(name)->type == GgufType::f32 ? as_written(static_cast<float>(value)) : value;
}

std::optional<bool> GgufHeader::flag(std::string_view name) const {
  return has_single(name) ? std::optional(integers(name).front() != 0) : std::nullopt;
}

std::optional<std::string> GgufHeader::text(std::string_view name) const {
  return has_single(name) ? std::optional<std::string>(texts(name).front()) : std::nullopt;
}

std::vector<std::int64_t> GgufHeader::integers(std::string_view name) const {
  const auto* found = list_at(name);
  if (found == nullptr) return {};
  const auto all = [&]<class Number>(Number) {
    std::vector<std::int64_t> values(found->count);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = number_at<Number>(found->items, i);
    return values;
  };
  switch (found->item_type) {
    case GgufType::boolean:
    case GgufType::u8:
      return all(std::uint8_t{});
    case GgufType::i8:
      return all(std::int8_t{});
    case GgufType::u16:
      return all(std::uint16_t{});
    case GgufType::i16:
      return all(std::int16_t{});
    case GgufType::u32:
      return all(std::uint32_t{});
    case GgufType::i32:
      return all(std::int32_t{});
    case GgufType::u64:
    case GgufType::i64:
      return all(std::int64_t{});
    default:
      refuse_kind(name, "whole numbers");
  }
}

std::vector<double> GgufHeader::numbers(std::string_view name) const {
  const auto* found = list_at(name);
  if (found == nullptr) return {};
  if (found->item_type == GgufType::string) refuse_kind(name, "numbers");
  if (found->item_type != GgufType::f32 && found->item_type != GgufType::f64) {
    const auto whole = integers(name);
    return {whole.begin(), whole.end()};
  }
  std::vector<double> values(found->count);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] =
        found->item_type == GgufType::f32 ? number_at<float>(found->items, i) : number_at<double>(found->items, i);
  return values;
}

std::vector<std::string_view> GgufHeader::texts(std::string_view name) const {
  const auto* found = list_at(name);
  if (found == nullptr) return {};
  if (found->item_type != GgufType::string) refuse_kind(name, "text");
  std::vector<std::string_view> values(found->count);
  auto rest = found->items;
  for (auto& value : values) {
    value = rest.substr(sizeof(std::uint64_t), number_at<std::uint64_t>(rest, 0));
    rest.remove_prefix(sizeof(std::uint64_t) + value.size());
  }
  return values;
}

}  // namespace tokengraft
