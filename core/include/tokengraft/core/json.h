#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace tokengraft {

using Json = nlohmann::json;

/// Keeps key order, but is quadratic in an object's size: for configs, never for vocabularies.
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;

/// Errors name `what`. Nesting past kMaxJsonDepth is refused.
Json parse_json(std::string_view text, std::string_view what);

/// As parse_json, for a file that Python wrote: it must hold an object, and may hold NaN and Infinity.
OrderedJson parse_config(std::string_view text, std::string_view what);

/// Throws if brackets outside strings nest past kMaxJsonDepth.
void require_shallow_json(std::string_view text, std::string_view what);

/// On one line.
std::string dump_json(const Json& value);

/// As transformers writes its configs: indented by two, with a final line end.
std::string dump_config(const OrderedJson& value);

}  // namespace tokengraft
