#include "formats/pt/zip_writer.h"

#include <algorithm>
#include <initializer_list>

#include "tokengraft/io/checksum.h"

namespace tokengraft {
namespace {

constexpr std::uint64_t kAlignment = 64;
constexpr std::uint64_t kZip64Version = 45;
constexpr std::uint64_t kInZip64Field = 0xFFFFFFFF;

struct Field {
  std::uint64_t value;
  int width;
};

std::string pack(std::initializer_list<Field> fields) {
  std::string out;
  for (const Field& field : fields) append_little_endian(out, field.value, field.width);
  return out;
}

/// The fields that the local header and the directory have in common, up to the name's length.
std::string description(const ZipRecord& record) {
  constexpr std::uint64_t kFirstOfJanuary1980 = 0x21;
  // Version needed, flags, method, time, date, checksum, both sizes.
  return pack({{kZip64Version, 2},
               {0, 2},
               {0, 2},
               {0, 2},
               {kFirstOfJanuary1980, 2},
               {checksum(record.content), 4},
               {kInZip64Field, 4},
               {kInZip64Field, 4},
               {record.name.size(), 2}});
}

std::string local_header(const ZipRecord& record, const std::string& described, std::uint64_t offset) {
  const std::uint64_t size = record.content.size();
  const std::string start = "PK\x03\x04" + described;
  const std::string extra = pack({{1, 2}, {16, 2}, {size, 8}, {size, 8}}) + "FB";  // PyTorch's id for padding.
  const std::uint64_t unpadded = offset + start.size() + 2 + record.name.size() + extra.size() + 2;
  const std::uint64_t padding = (kAlignment - unpadded % kAlignment) % kAlignment;
  return start + pack({{extra.size() + 2 + padding, 2}}) + record.name + extra + pack({{padding, 2}}) +
         std::string(padding, '\0');
}

std::string directory_entry(const ZipRecord& record, const std::string& described, std::uint64_t offset) {
  const std::uint64_t size = record.content.size();
  const std::string extra = pack({{1, 2}, {24, 2}, {size, 8}, {size, 8}, {offset, 8}});
  // After the extra field's length: no comment, disk 0, no attributes, and the offset.
  return "PK\x01\x02" + pack({{kZip64Version, 2}}) + described +
         pack({{extra.size(), 2}, {0, 2}, {0, 2}, {0, 6}, {kInZip64Field, 4}}) + record.name + extra;
}

/// The zip64 end record, its locator, and the classic end record.
std::string ending(std::uint64_t count, std::uint64_t directory_offset, std::uint64_t directory_size) {
  const std::uint64_t short_count = std::min<std::uint64_t>(count, 0xFFFF);
  return "PK\x06\x06" +
         pack({{44, 8},
               {kZip64Version, 2},
               {kZip64Version, 2},
               {0, 8},
               {count, 8},
               {count, 8},
               {directory_size, 8},
               {directory_offset, 8}}) +
         "PK\x06\x07" + pack({{0, 4}, {directory_offset + directory_size, 8}, {1, 4}}) + "PK\x05\x06" +
         pack({{0, 4},
               {short_count, 2},
               {short_count, 2},
               {std::min(directory_size, kInZip64Field), 4},
               {std::min(directory_offset, kInZip64Field), 4},
               {0, 2}});
}

}  // namespace

void append_little_endian(std::string& out, std::uint64_t value, int width) {
  for (int i = 0; i < width; ++i) out += static_cast<char>(value >> 8 * i);
}

Bytes zip_bytes(const std::vector<ZipRecord>& records) {
  Bytes archive;
  std::string directory;
  for (const ZipRecord& record : records) {
    const std::string described = description(record);
    directory += directory_entry(record, described, archive.size());
    archive.append(Bytes::of_text(local_header(record, described, archive.size())));
    archive.append(record.content);
  }
  archive.append(Bytes::of_text(directory + ending(records.size(), archive.size(), directory.size())));
  return archive;
}

}  // namespace tokengraft
