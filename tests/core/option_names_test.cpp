#include "tokengraft/core/option_names.h"

#include <catch2/catch_test_macros.hpp>

namespace tokengraft {
namespace {

TEST_CASE("options in a message are spelled anew, and quoted text is not") {
  const auto spelled = [](const char* message) {
    return spell_options(message, [](const OptionMention& option) -> std::optional<std::string> {
      if (option.name == "other") return std::nullopt;
      return '<' + option.name + '|' + option.value + '>';
    });
  };
  CHECK(spelled("The model's `rows=new` isn't `force`, `other` or `") ==
        "The model's <rows|new> isn't <force|>, `other` or `");
  CHECK(spelled(R"('it's `force`' and "a/`force`" need `force`.)") ==
        R"('it's `force`' and "a/`force`" need <force|>.)");
}

}  // namespace

}  // namespace tokengraft
