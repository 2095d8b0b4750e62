#pragma once

#include <memory>
#include <utility>

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// The text of a tokenizer.json, with the spec that it was made of. The writer of a GGUF file wants only that back.
class DumpedSpec final : public ByteSource {
 public:
  explicit DumpedSpec(TokenizerSpec spec) : spec_(std::move(spec)), text_(Bytes::of_text(spec_.dump())) {}

  static Bytes bytes_of(const TokenizerSpec& spec) {
    const auto dumped = std::make_shared<const DumpedSpec>(spec);
    return Bytes({dumped, 0, dumped->text_.size()});
  }

  /// Null unless `file` is what `bytes_of` gave. It lives as long as that does.
  static const TokenizerSpec* behind(const Bytes& file) {
    if (file.extents().size() != 1) return nullptr;
    const auto* dumped = dynamic_cast<const DumpedSpec*>(file.extents().front().source.get());
    return dumped != nullptr && dumped->text_.size() == file.size() ? &dumped->spec_ : nullptr;
  }

  void read(std::uint64_t offset, std::span<std::byte> out) const override { text_.read(offset, out); }

 private:
  TokenizerSpec spec_;
  Bytes text_;
};

}  // namespace tokengraft
