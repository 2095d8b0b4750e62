#include "formats/blzt/header.h"

#include <iomanip>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

constexpr std::int32_t kMaxLayers = 4096;
constexpr std::int32_t kMaxVocabulary = 1 << 22;

/// In double, which cannot overflow here and is exact for any size that a file can have.
double file_size_of(const BlztHeader& header) {
  const double dim = header.dim;
  const double layer = dim * (2.0 * header.q_dim + 2.0 * header.kv_dim() + 3.0 * header.hidden_dim + 2);
  const double parameters = layer * header.n_layers + dim + dim * header.vocab_size;
  return sizeof(BlztHeader) + parameters * kBlztCopies * sizeof(float);
}

}  // namespace

BlztHeader BlztHeader::read(const Bytes& file, const std::string& what) {
  BlztHeader header{};
  if (file.size() < sizeof header) {
    fail(ErrorKind::damaged, what, " is truncated: its size is ", file.size(),
         " bytes, and a BLZT header alone has 96.");
  }
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.version < 2 || header.version > 4) {
    fail(ErrorKind::unsupported, what, " is BLZT version ", header.version, "; versions 2 to 4 are supported.");
  }
  const auto require_positive = [&](std::initializer_list<std::pair<const char*, std::int32_t>> fields) {
    for (const auto& [name, value] : fields) {
      if (value <= 0) fail(ErrorKind::damaged, what, " has ", name, " ", value, " in its header; it must be positive.");
    }
  };
  require_positive({{"n_layers", header.n_layers},
                    {"vocab_size", header.vocab_size},
                    {"dim", header.dim},
                    {"hidden_dim", header.hidden_dim},
                    {"n_heads", header.n_heads},
                    {"seq_len", header.seq_len}});
  if (header.version < 4) {
    header.kv_heads = header.n_heads;
    header.head_dim = header.dim / header.n_heads;
    header.q_dim = header.dim;
  }
  require_positive({{"kv_heads", header.kv_heads}, {"head_dim", header.head_dim}});
  if (std::int64_t{header.n_heads} * header.head_dim != header.q_dim || header.n_heads % header.kv_heads != 0) {
    fail(ErrorKind::damaged, what, " has a header whose sizes disagree: ", header.n_heads, " heads of width ",
         header.head_dim, " must fill ", header.q_dim, " query dimensions, and divide among ", header.kv_heads,
         " key heads.");
  }
  if (const double expected = file_size_of(header); expected != static_cast<double>(file.size())) {
    fail(ErrorKind::damaged, what, " has a size of ", file.size(), " bytes, but its BLZT header describes ", std::fixed,
         std::setprecision(0), expected, ". It is truncated, or its header is damaged.");
  }
  if (header.n_layers > kMaxLayers || header.vocab_size > kMaxVocabulary) {
    fail(ErrorKind::limit, what, " is past the limit of ", kMaxLayers, " layers or ", kMaxVocabulary, " tokens.");
  }
  return header;
}

}  // namespace tokengraft
