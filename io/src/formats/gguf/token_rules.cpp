#include "formats/gguf/token_rules.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {

std::string key_of_role(std::string_view role) {
  const auto name = role == "pad" ? "padding" : role == "unk" ? "unknown" : role == "sep" ? "seperator" : role;
  return concat("tokenizer.ggml.", name, "_token_id");
}

std::map<std::string, std::int64_t> assumed_ids(const std::string& kind) {
  if (kind == "llama") return {{"unk", 0}, {"bos", 1}, {"eos", 2}};
  if (kind == "bert") return {{"pad", 0}, {"unk", 100}, {"bos", 101}, {"sep", 102}, {"mask", 103}};
  if (kind == "t5") return {{"pad", 0}, {"eos", 1}, {"unk", 2}};
  return {};
}

bool is_named_phi3(std::string_view name) {
  const auto lower = lower_case(name);
  return lower.find("phi-3") != std::string::npos || lower.find("phi3") != std::string::npos;
}

bool stops_by_name(std::string_view token) {
  constexpr std::array<std::string_view, 10> kNames = {
      "<|end_of_text|>", "<|endoftext|>", "<|eot_id|>", "<|im_end|>", "<|return|>",
      "<|call|>",        "<end_of_turn>", "<eos>",      "<turn|>",    "<|tool_response>"};
  return std::ranges::count(kNames, token) > 0;
}

bool stops_among(std::string_view token, const std::vector<AddedToken>& added) {
  const auto has = [&](std::string_view text) { return std::ranges::count(added, text, &AddedToken::content) > 0; };
  if (token == "</s>") return !has("<|tool_response>");
  if (token == "<|end|>") return !(has("<|call|>") || has("<|calls|>")) || !(has("<|return|>") || has("<|flush|>"));
  constexpr std::array<std::string_view, 9> kRarer = {
      "<|eom_id|>",           "<|flush|>", "<|calls|>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<end_of_utterance>",
      "<｜end▁of▁sentence｜>"};
  return stops_by_name(token) || std::ranges::count(kRarer, token) > 0;
}

}  // namespace tokengraft
