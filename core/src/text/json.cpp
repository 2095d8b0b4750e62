#include "tokengraft/core/json.h"

#include <array>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

/// Calls `visit(offset)` for each byte outside a string; it returns how many bytes it consumed.
template <class Visit>
void scan_outside_strings(std::string_view text, Visit visit) {
  for (std::size_t at = 0; at < text.size();) {
    if (text[at] != '"') {
      at += visit(at);
      continue;
    }
    for (++at; at < text.size() && text[at] != '"'; ++at) {
      if (text[at] == '\\') ++at;
    }
    ++at;
  }
}

template <class Value>
Value parse(std::string_view text, std::string_view what) {
  require_shallow_json(text, what);
  try {
    return Value::parse(text.begin(), text.end());
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();
    fail(ErrorKind::damaged, what, " is not valid JSON: ", printable(reason.substr(reason.find("] ") + 2, 300)));
  }
}

// Python's json module writes these words, which JSON lacks (Mamba 2 configs hold Infinity). They cross the parser
// and the serialiser as marked strings.
struct NonFinite {
  std::string_view word;
  std::string_view marked;
};
constexpr std::array kNonFinite = {NonFinite{"-Infinity", R"("\u0000-Infinity")"},
                                   NonFinite{"Infinity", R"("\u0000Infinity")"}, NonFinite{"NaN", R"("\u0000NaN")"}};

}  // namespace

void require_shallow_json(std::string_view text, std::string_view what) {
  std::int64_t depth = 0;
  scan_outside_strings(text, [&](std::size_t at) {
    if (text[at] == ']' || text[at] == '}') --depth;
    if ((text[at] == '[' || text[at] == '{') && ++depth > kMaxJsonDepth) {
      fail(ErrorKind::limit, what, " nests deeper than the limit of ", kMaxJsonDepth, " levels.");
    }
    return std::size_t{1};
  });
}

Json parse_json(std::string_view text, std::string_view what) { return parse<Json>(text, what); }

OrderedJson parse_config(std::string_view text, std::string_view what) {
  std::string strict;
  std::size_t copied = 0;
  scan_outside_strings(text, [&](std::size_t at) {
    for (const auto& [word, marked] : kNonFinite) {
      if (!text.substr(at).starts_with(word)) continue;
      strict.append(text.substr(copied, at - copied)).append(marked);
      copied = at + word.size();
      return word.size();
    }
    return std::size_t{1};
  });
  strict.append(text.substr(copied));
  auto config = parse<OrderedJson>(strict, what);
  if (!config.is_object()) fail(ErrorKind::damaged, what, " must hold a JSON object, not ", config.type_name(), ".");
  return config;
}

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string dump_config(const OrderedJson& value) {
  std::string text = value.dump(2);
  for (const auto& [word, marked] : kNonFinite) {
    for (auto at = text.find(marked); at != std::string::npos; at = text.find(marked, at)) {
      text.replace(at, marked.size(), word);
    }
  }
  return text + '\n';
}

}  // namespace tokengraft
