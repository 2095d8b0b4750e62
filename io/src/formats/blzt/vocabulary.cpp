#include "formats/blzt/vocabulary.h"

#include <algorithm>
#include <charconv>
#include <tuple>
#include <unordered_map>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/bytes.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kByteCount = 256;

/// The bytes of each id; empty where the file has none.
using Tokens = std::vector<std::string>;

std::size_t parse_id(std::string_view text, std::size_t rows, const std::string& what) {
  std::string_view digits = text.substr(std::min(text.find_first_not_of(' '), text.size()));
  std::size_t id = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), id);
  if (error != std::errc{} || end != digits.data() + digits.size()) {
    fail(ErrorKind::damaged, what, " has ", in_quotes(text), " where an id belongs.");
  }
  if (id >= rows) {
    fail(ErrorKind::mismatch, what, " has id ", id, ", but the model has ", rows,
         " tokens. Give the vocabulary that it was trained with.");
  }
  return id;
}

Tokens read_tokens(const Json& vocab, std::size_t rows, const std::string& what) {
  const auto is_byte = [](const Json& value) { return value.is_number_unsigned() && value < kByteCount; };
  Tokens tokens(rows);
  for (const auto& [key, bytes] : vocab.items()) {
    if (!bytes.is_array() || bytes.empty() || !std::ranges::all_of(bytes, is_byte)) {
      fail(ErrorKind::damaged, what, ": token ", in_quotes(key), " must be a list of bytes, each from 0 to 255.");
    }
    std::string token;
    for (const Json& byte : bytes) token += static_cast<char>(byte.get<int>());
    tokens[parse_id(key, rows, what)] = std::move(token);
  }
  for (std::size_t id = 0; id < kByteCount; ++id) {
    if (id >= rows || tokens[id] != std::string(1, static_cast<char>(id))) {
      fail(ErrorKind::damaged, what, ": ids 0 to 255 must be the single bytes, and id ", id, " is not.");
    }
  }
  return tokens;
}

/// By rank, which is the merged id.
std::vector<std::pair<std::string, std::string>> read_merges(const Json& merges, const Tokens& tokens,
                                                             const std::string& what) {
  std::vector<std::tuple<std::size_t, std::size_t, std::size_t>> ranked;
  for (const auto& [key, value] : merges.items()) {
    const std::size_t comma = key.find(',');
    if (comma == std::string::npos || !value.is_number_integer()) {
      fail(ErrorKind::damaged, what, ": merge ", in_quotes(key), " must have the form \"a,b\": id.");
    }
    const std::size_t left = parse_id(key.substr(0, comma), tokens.size(), what);
    const std::size_t right = parse_id(key.substr(comma + 1), tokens.size(), what);
    const std::size_t merged = parse_id(dump_json(value), tokens.size(), what);
    if (tokens[left].empty() || tokens[right].empty() || tokens[left] + tokens[right] != tokens[merged]) {
      fail(ErrorKind::damaged, what, ": merge ", in_quotes(key), " does not give the bytes of token ", merged, '.');
    }
    ranked.emplace_back(merged, left, right);
  }
  std::ranges::sort(ranked);
  std::vector<std::pair<std::string, std::string>> spelled;
  for (const auto& [merged, left, right] : ranked) {
    spelled.emplace_back(to_byte_level(tokens[left]), to_byte_level(tokens[right]));
  }
  return spelled;
}

OrderedJson byte_pipeline() {
  // Without its regex, ByteLevel only respells: the whole text is one word.
  const OrderedJson bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  return {{"version", "1.0"},       {"truncation", nullptr},     {"padding", nullptr}, {"normalizer", nullptr},
          {"pre_tokenizer", bytes}, {"post_processor", nullptr}, {"decoder", bytes},   {"model", {{"type", "BPE"}}}};
}

}  // namespace

TokenizerSpec read_blzt_vocabulary(const std::filesystem::path& path, std::int64_t rows) {
  const std::string what = concat(path);
  const Json file = parse_json(read_text(path), what);
  for (const char* key : {"vocab", "merges"}) {
    if (!file.contains(key) || !file[key].is_object()) {
      fail(ErrorKind::damaged, what, " is not a BLZT vocabulary: it needs the objects \"vocab\" and \"merges\".");
    }
  }
  const Tokens tokens = read_tokens(file["vocab"], rows, what);

  TokenizerSpec spec{.pipeline = byte_pipeline(), .merges = read_merges(file["merges"], tokens, what)};
  std::unordered_map<std::string, std::int64_t> id_of;
  for (std::int64_t id = 0; id < rows; ++id) {
    std::string text = tokens[id].empty() ? concat("<unk:", id, '>') : to_byte_level(tokens[id]);
    if (const auto [first, is_new] = id_of.emplace(text, id); !is_new) {
      fail(ErrorKind::unsupported, what, " gives ids ", first->second, " and ", id,
           " the same bytes, which tokenizer.json cannot express. Leave out `blzt.vocab` to work on ids.");
    }
    spec.vocab.push_back({.text = std::move(text), .id = id});
  }
  return spec;
}

}  // namespace tokengraft
