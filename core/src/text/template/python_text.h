#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Python's `str` methods, on UTF-8.
namespace tokengraft::jinja {

using CharacterSet = std::optional<std::string_view>;  ///< Unset means white space.

bool is_space(std::int32_t code);
std::string_view strip_left(std::string_view text, CharacterSet characters = {});
std::string_view strip_right(std::string_view text, CharacterSet characters = {});
std::string_view strip(std::string_view text, CharacterSet characters = {});

/// In linear time.
std::size_t find_text(std::string_view text, std::string_view part, std::size_t from = 0);

std::size_t count_characters(std::string_view text);
std::vector<std::string_view> characters_of(std::string_view text);

/// A negative `most` means no limit.
std::vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator,
                                    std::int64_t most);
std::string replace(std::string_view text, std::string_view from, std::string_view to, std::int64_t most);

enum class Case : std::uint8_t { lower, upper, capitalized };
std::string with_case(std::string_view text, Case wanted);

}  // namespace tokengraft::jinja
