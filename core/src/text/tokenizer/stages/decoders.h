#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft::tokenizing {

/// U+FFFD, which stands for bytes that are not UTF-8.
inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

/// Turns the spellings of tokens back into text.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  using Step = std::function<void(Tokens&)>;

  explicit Decoder(const OrderedJson& pipeline);

  [[nodiscard]] std::string decode(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
  std::string_view separator_;
};

}  // namespace tokengraft::tokenizing
