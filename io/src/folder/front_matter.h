#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tokengraft {

/// Each top-level key's text, or its list of texts.
using FrontMatter = std::map<std::string, std::vector<std::string>>;

/// Reads the YAML between the two `---` lines that open a Markdown file. A key that holds anything deeper than a list
/// of texts has no useful value.
FrontMatter read_front_matter(std::string_view markdown);

/// The line that gives `key` those values; empty if there are none.
std::string front_matter_line(std::string_view key, const std::vector<std::string>& values);

}  // namespace tokengraft
