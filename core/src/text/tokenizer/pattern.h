#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tokengraft/core/tokenizer.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/stages/component.h"

namespace tokengraft::tokenizing {

/// A literal or a regex, to look for in valid UTF-8.
class Pattern {
 public:
  static Pattern literal(std::string text);
  /// In Oniguruma's syntax.
  static Pattern regex(const std::string& source);
  /// Whichever the component's `pattern` is.
  static Pattern of(const Component& component);

  [[nodiscard]] std::optional<TextSpan> find(std::string_view text, std::size_t from) const;

  /// Calls `visit(begin, end)` for each match, except an empty one that touches the match before.
  template <class Visit>
  void for_each_match(std::string_view text, Visit visit) const {
    if (text.empty()) return;
    std::optional<std::size_t> last_end;
    for (std::size_t from = 0; const auto match = find(text, from);) {
      if (match->end != last_end) {
        visit(match->begin, match->end);
        last_end = from = match->end;
      } else if (from < text.size()) {
        from += character_at(text, from).size;
      } else {
        break;
      }
    }
  }

  /// `text` with `content` in place of each match.
  [[nodiscard]] std::string replace(std::string_view text, std::string_view content) const;

 private:
  struct Compiled;
  std::string source_;
  std::shared_ptr<const Compiled> compiled_;  ///< Null for a literal.
};

}  // namespace tokengraft::tokenizing
