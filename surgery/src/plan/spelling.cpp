#include "plan/spelling.h"

#include <algorithm>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "plan/round_trip.h"

namespace tokengraft {
namespace {

std::string text_at(const OrderedJson& settings, const char* key, const std::string& otherwise = "") {
  return settings.contains(key) && settings[key].is_string() ? settings[key].get<std::string>() : otherwise;
}

std::string space_mark(const TokenizerSpec& spec) {
  if (const auto* metaspace = find_step(spec, "pre_tokenizer", "Metaspace")) return text_at(*metaspace, "replacement");
  for (const auto& step : steps_of(spec, "normalizer")) {
    if (step["type"] == "Replace" && step.contains("pattern") && text_at(step["pattern"], "String") == " ")
      return text_at(step, "content");
  }
  return "";
}

/// Takes `mark` off one end of `text`, unless it is all there is.
bool strip_prefix(std::string_view& text, std::string_view mark) {
  const bool found = !mark.empty() && text.size() > mark.size() && text.starts_with(mark);
  if (found) text.remove_prefix(mark.size());
  return found;
}

bool strip_suffix(std::string_view& text, std::string_view mark) {
  const bool found = !mark.empty() && text.size() > mark.size() && text.ends_with(mark);
  if (found) text.remove_suffix(mark.size());
  return found;
}

}  // namespace

Spelling::Spelling(const TokenizerSpec& spec) {
  const auto& settings = spec.pipeline.at("model");
  model = text_at(settings, "type");
  byte_level =
      find_step(spec, "pre_tokenizer", "ByteLevel") != nullptr || find_step(spec, "decoder", "ByteLevel") != nullptr;
  byte_fallback = settings.value("byte_fallback", OrderedJson()) == true;
  prepends_space = find_step(spec, "normalizer", "Prepend") != nullptr;
  if (!byte_level) space = space_mark(spec);
  prefix = text_at(settings, "continuing_subword_prefix", model == "WordPiece" ? "##" : "");
  suffix = text_at(settings, "end_of_word_suffix");
}

std::optional<char> Spelling::fallback_byte(std::string_view entry) const {
  const auto byte = byte_fallback ? tokengraft::fallback_byte(entry) : std::nullopt;
  return byte && entry == fallback_token(*byte) ? byte : std::nullopt;
}

std::string Spelling::bytes_of(std::string_view entry) const {
  if (const auto byte = fallback_byte(entry)) return {*byte};
  const bool inside = strip_prefix(entry, prefix);
  const bool last = strip_suffix(entry, suffix);
  std::string bytes(entry);
  if (byte_level) bytes = from_byte_level(entry).value_or(bytes);
  for (std::size_t at = 0; !space.empty() && (at = bytes.find(space, at)) != std::string::npos; ++at)
    bytes.replace(at, space.size(), " ");
  // Punctuation and Chinese characters are words of their own to WordPiece, with or without a space.
  const bool starts_word = (!prefix.empty() || model == "WordLevel") && !inside && !bytes.empty() && is_word(bytes);
  return (starts_word ? " " : "") + bytes + (last ? " " : "");
}

std::vector<std::string> Spelling::characters_of(std::string_view word) const {
  std::vector<std::string> characters;
  while (!word.empty()) {
    const auto size = first_character(word).size;
    characters.emplace_back(characters.empty() ? "" : prefix).append(word.substr(0, size));
    word.remove_prefix(size);
  }
  if (!characters.empty()) characters.back() += suffix;
  return characters;
}

std::vector<std::string> Spelling::characters_of_entry(std::string_view entry) const {
  const bool inside = strip_prefix(entry, prefix);
  const bool last = strip_suffix(entry, suffix);
  auto characters = characters_of(entry);
  if (inside) characters.front().insert(0, prefix);
  if (!last && !characters.empty()) characters.back().resize(characters.back().size() - suffix.size());
  return characters;
}

std::string Spelling::join(const std::string& left, const std::string& right) const {
  return left + right.substr(std::min(prefix.size(), right.size()));
}

std::string_view Spelling::text_of(const Passage& passage) const {
  return passage.text.substr(prepends_space && passage.continues && passage.text.starts_with(' ') ? 1 : 0);
}

const TokenizerSpec& editable_model(const std::optional<TokenizerSpec>& tokenizer, const char* operation) {
  if (!tokenizer) fail(ErrorKind::not_found, "The model has no tokenizer to ", operation, ".");
  if (const auto model = Spelling(*tokenizer).model; model != "BPE" && model != "WordPiece" && model != "Unigram")
    fail(ErrorKind::unsupported, "Cannot ", operation, " a ", in_quotes(model),
         " tokenizer. Supported: BPE, WordPiece, Unigram.");
  return *tokenizer;
}

StringIndex entry_ids(const TokenizerSpec& spec) {
  StringIndex ids(spec.vocab.size());
  for (const auto& entry : spec.vocab) ids.set(entry.text, static_cast<std::int32_t>(entry.id));
  return ids;
}

Tokenizer nearest_tokenizer(const TokenizerSpec& spec) {
  if (find_step(spec, "pre_tokenizer", "LlamaCpp") == nullptr) return Tokenizer(spec);
  auto plain = spec;
  plain.pipeline["pre_tokenizer"] = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", true}};
  return Tokenizer(plain);
}

}  // namespace tokengraft
