#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace tokengraft {

/// By llama.cpp's numbers.
enum TokenType : std::int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

/// llama.cpp stops on tokens of these names, whatever their role.
inline bool stops_by_name(std::string_view token) {
  constexpr std::array<std::string_view, 10> kNames = {
      "<|end_of_text|>", "<|endoftext|>", "<|eot_id|>", "<|im_end|>", "<|return|>",
      "<|call|>",        "<end_of_turn>", "<eos>",      "<turn|>",    "<|tool_response>"};
  return std::ranges::count(kNames, token) > 0;
}

}  // namespace tokengraft
