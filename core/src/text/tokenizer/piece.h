#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer.h"

namespace tokengraft::tokenizing {

/// Stops a pipeline whose replacements feed on one another.
inline void require_bounded(std::size_t rewritten_bytes) {
  if (rewritten_bytes > std::size_t{1} << 30) {
    fail(ErrorKind::limit, "The tokenizer's replacements grow this text past the limit of 1 GiB.");
  }
}

/// A view of valid UTF-8 on its way through the pipeline, which knows where in the input it came from.
struct Piece {
  std::string_view text;
  const TextSpan* origins = nullptr;  ///< One for each byte; null unless spans are wanted.
  std::size_t leading = 0;            ///< How many of its bytes came from the input's first character.

  [[nodiscard]] Piece slice(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), origins ? origins + begin : nullptr, leading - std::min(leading, begin)};
  }

  /// Of a run of bytes, which must not be empty.
  [[nodiscard]] TextSpan origin(std::size_t begin, std::size_t end) const {
    return {origins[begin].begin, origins[end - 1].end};
  }
};

/// A new text, written from left to right out of a piece.
class Rewrite {
 public:
  explicit Rewrite(const Piece& source) : source_(source) { text_.reserve(source.text.size()); }

  /// Copies the source's bytes [begin, end).
  void keep(std::size_t begin, std::size_t end) {
    if (begin < source_.leading) leading_ = text_.size() + std::min(end, source_.leading) - begin;
    text_.append(source_.text.substr(begin, end - begin));
    if (source_.origins) origins_.insert(origins_.end(), source_.origins + begin, source_.origins + end);
  }

  /// Writes `text` as coming from the source's bytes [begin, end), which must not be empty.
  void put(std::string_view text, std::size_t begin, std::size_t end) {
    require_bounded(text_.size() + text.size());
    text_.append(text);
    if (begin < source_.leading) leading_ = text_.size();
    if (source_.origins) origins_.resize(text_.size(), source_.origin(begin, end));
  }

  [[nodiscard]] Piece piece() const { return {text_, source_.origins ? origins_.data() : nullptr, leading_}; }

 private:
  Piece source_;
  std::string text_;
  std::vector<TextSpan> origins_;
  std::size_t leading_ = 0;
};

}  // namespace tokengraft::tokenizing
