#pragma once

#include "tokengraft/core/error.h"

#include "data/sentence_examples.h"

namespace tokengraft {

/// Reads the pairs that have both of their texts, which are those that training takes.
class WholePairs {
 public:
  WholePairs(const DataFiles& data, bool scored) : reader_(data), scored_(scored) {}

  [[nodiscard]] auto next() {
    for (;;) {
      auto pair = reader_.next();
      if (!pair) return pair;
      require_pair(*pair, reader_, scored_);
      if (!pair->prompt.empty() && !pair->text.empty()) return pair;
      if (skipped_++ == 0) first_skipped_ = reader_.place(pair->line);
    }
  }

  [[nodiscard]] double progress() const { return reader_.progress(); }

  [[nodiscard]] std::optional<std::string> skipped_warning() const {
    if (skipped_ == 0) return std::nullopt;
    return concat("Skipped ", skipped_, " pairs that lack a text. The first is ", first_skipped_, ".");
  }

 private:
  LineReader reader_;
  bool scored_;
  std::int64_t skipped_ = 0;
  std::string first_skipped_;
};

}  // namespace tokengraft
