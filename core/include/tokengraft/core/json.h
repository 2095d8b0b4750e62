#pragma once

#include <optional>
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

/// As parse_config, for a record of data, or any value in one. NaN, which pandas writes for a missing value, is null,
/// and an integer past 64 bits keeps its digits, in a form that `long_integer` reads.
OrderedJson parse_record(std::string_view text, std::string_view what);
std::optional<std::string_view> long_integer(const OrderedJson& value);

/// Throws if brackets outside strings nest past kMaxJsonDepth.
void require_shallow_json(std::string_view text, std::string_view what);

/// On one line.
std::string dump_json(const Json& value);

/// As transformers writes its configs: indented by two, with a final line end.
std::string dump_config(const OrderedJson& value);

}  // namespace tokengraft
