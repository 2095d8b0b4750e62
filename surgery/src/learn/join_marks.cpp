#include "learn/join_marks.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/text_pattern.h"
#include "tokengraft/core/utf8.h"

#include "plan/round_trip.h"
#include "plan/scripts.h"

namespace tokengraft {
namespace {

/// A mark that is rarer than one in so many letters is a stray, as in a quotation from another script.
constexpr std::int64_t kLettersPerMark = 20'000;

struct MarkUse {
  std::int64_t count = 0;
  std::string letter;  ///< One that it stands on.
};

/// The marks that `corpus` commonly puts on letters, as the pre-tokenizer gets them.
std::map<std::string, MarkUse> common_marks(const Corpus& corpus, const Tokenizer& tokenizer,
                                            const std::vector<std::string>& scripts) {
  enum class Kind : std::uint8_t { letter, mark, other };
  const auto is_letter =
      text_pattern(scripts.empty() ? R"(\p{L})" : "(?=[" + script_properties(scripts) + R"(])\p{L})");
  // Variation selectors are marks too, and belong to emoji.
  const auto is_mark = text_pattern(R"((?!\p{Variation_Selector})\p{M})");
  std::unordered_map<std::int32_t, Kind> kinds;
  std::map<std::string, MarkUse> marks;
  std::int64_t letters = 0;
  corpus.for_each_passage([&](const Passage& passage) {
    const auto text = tokenizer.normalize(passage.text);
    std::string_view letter;
    for (std::string_view rest = text; !rest.empty();) {
      const auto [code, size] = first_character(rest);
      const auto character = rest.substr(0, size);
      rest.remove_prefix(size);
      const auto [kind, is_new] = kinds.try_emplace(code, Kind::other);
      if (is_new && is_letter(character)) kind->second = Kind::letter;
      if (is_new && is_mark(character)) kind->second = Kind::mark;
      if (kind->second != Kind::mark) {
        letter = kind->second == Kind::letter ? character : "";
        letters += letter.empty() ? 0 : 1;
      } else if (!letter.empty()) {
        if (auto& use = marks[std::string(character)]; use.count++ == 0) use.letter = letter;
      }
    }
  });
  const auto least = std::max<std::int64_t>(2, letters / kLettersPerMark);
  std::erase_if(marks, [&](const auto& mark) { return mark.second.count < least; });
  return marks;
}

/// Those of `marks` that `tokenizer` parts from their letters, in one string.
std::string parted_marks(const std::map<std::string, MarkUse>& marks, const Tokenizer& tokenizer) {
  std::string parted;
  for (const auto& [mark, use] : marks) {
    if (tokenizer.pre_tokens(use.letter + mark).size() > tokenizer.pre_tokens(use.letter).size()) parted += mark;
  }
  return parted;
}

/// `regex`, with `marks` wherever it names the class of letters. They are written as themselves, since engines differ
/// in their escapes and in their names for scripts.
std::string with_marks_as_letters(std::string_view regex, const std::string& marks) {
  constexpr std::string_view kLetters = R"(\p{L})";
  std::string widened;
  int depth = 0;
  while (!regex.empty()) {
    const auto item = regex.substr(0, regex.starts_with(kLetters) ? kLetters.size() : regex.starts_with('\\') ? 2 : 1);
    regex.remove_prefix(item.size());
    if (item == "[") ++depth;
    if (item == "]" && depth > 0) --depth;
    if (item != kLetters) {
      widened += item;
    } else {
      widened += depth > 0 ? concat(item, marks) : concat('[', item, marks, ']');
    }
  }
  return widened;
}

void widen_pre_tokenizer(TokenizerSpec& spec, const std::string& marks) {
  constexpr std::string_view kByteLevelRegex =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const auto splits_itself = [](const OrderedJson& step) {
    return step["type"] == "ByteLevel" && step.value("use_regex", OrderedJson()) != false;
  };
  // Behind a Split, ByteLevel would put its space before every word.
  if (std::ranges::any_of(steps_of(spec, "pre_tokenizer"), splits_itself)) move_space_into_normalizer(spec);
  const OrderedJson::json_pointer regex("/pattern/Regex");
  auto steps = OrderedJson::array();
  for (auto& step : steps_of(spec, "pre_tokenizer")) {
    if (splits_itself(step) && step.value("add_prefix_space", OrderedJson()) == false) {
      steps.push_back({{"type", "Split"},
                       {"pattern", {{"Regex", with_marks_as_letters(kByteLevelRegex, marks)}}},
                       {"behavior", "Isolated"},
                       {"invert", false}});
      step["use_regex"] = false;
    } else if (step.contains(regex)) {
      step[regex] = with_marks_as_letters(step[regex].get<std::string>(), marks);
    }
    steps.push_back(std::move(step));
  }
  set_steps(spec, "pre_tokenizer", std::move(steps));
}

}  // namespace

bool join_marks(TokenizerUpdate& update, const Vocabulary& vocabulary, const Corpus& corpus,
                const std::vector<std::string>& scripts) {
  const Tokenizer before(vocabulary.as_run(update.spec));
  const auto marks = common_marks(corpus, before, scripts);
  const auto parted = parted_marks(marks, before);
  if (parted.empty()) return false;
  if (!vocabulary.binding_class.empty()) {
    fail(ErrorKind::unsupported, "`join_marks` changes the pre-tokenizer, and transformers' ",
         printable(vocabulary.binding_class), " would put its own back.");
  }
  widen_pre_tokenizer(update.spec, parted);
  if (!parted_marks(marks, Tokenizer(vocabulary.as_run(update.spec))).empty()) {
    fail(ErrorKind::unsupported,
         "`join_marks` cannot keep this pre-tokenizer from cutting at marks: it lists its letters, or cuts words "
         "again. ",
         "For longer tokens, 'tokengraft transplant' a tokenizer that keeps such words whole.");
  }
  update.pipeline_changed = true;
  return true;
}

}  // namespace tokengraft
