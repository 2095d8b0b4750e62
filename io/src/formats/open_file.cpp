#include <algorithm>
#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/io/safetensors.h"

#include "formats/blzt/header.h"
#include "formats/blzt/open_blzt.h"
#include "formats/gguf/read/gguf_source.h"
#include "formats/open.h"
#include "formats/pt/container.h"

namespace tokengraft {
namespace {

constexpr std::size_t kHeadBytes = 9;

/// safetensors has no magic number, and its header's length may begin like any other format's.
bool starts_like_safetensors(std::string_view head) {
  return head.size() == kHeadBytes && head.substr(4, 4) == std::string(4, '\0') &&
         std::string_view("{ \t\r\n").find(head.back()) != std::string_view::npos;
}

[[noreturn]] void refuse_unknown(const std::filesystem::path& path, std::string_view head) {
  std::ostringstream found;
  found << (head.empty() ? "it is empty" : "it starts with the bytes") << std::hex << std::setfill('0');
  for (const unsigned char byte : head.substr(0, 4)) found << ' ' << std::setw(2) << int{byte};
  fail(ErrorKind::damaged, path, " has no known magic number: ", found.str(),
       ". Expected safetensors, GGUF, a PyTorch file, or BLZT (54 5a 4c 42).");
}

}  // namespace

Checkpoint open_file(const std::filesystem::path& path, const OpenOptions& options) {
  const Bytes file = Bytes::of_file(path);
  const std::string head = file.slice(0, std::min<std::uint64_t>(file.size(), kHeadBytes)).text();
  if (!starts_like_safetensors(head)) {
    if (head.starts_with(kBlztMagic)) return open_blzt(file, options, concat(path));
    if (head.starts_with(kGgufMagic)) return open_gguf(GgufHeader::open(path));
    if (starts_like_pt(head)) return open_pt_checkpoint(path);
    if (path.extension() != ".safetensors") refuse_unknown(path, head);
  }
  auto [tensors, metadata] = open_safetensors(path);
  return {.format = "safetensors", .tensors = std::move(tensors), .metadata = std::move(metadata)};
}

}  // namespace tokengraft
