#include "plan/round_trip.h"

#include <algorithm>
#include <cctype>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

OrderedJson replace_step(const char* kind, const std::string& pattern, const std::string& content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

std::string whole_token_regex(const std::string& text) {
  std::string regex = "\\A";
  for (const char c : text) {
    if (std::string_view("\\^$.|?*+()[]{}").find(c) != std::string_view::npos) regex += '\\';
    regex += c;
  }
  return regex + "\\z";
}

bool is_respelling(const OrderedJson& step) {
  return step["type"] == "Replace" && step.contains("content") && step["content"].is_string() &&
         step.contains("pattern") && step["pattern"].contains("Regex");
}

bool always_prepends(const OrderedJson& metaspace) {
  if (metaspace.contains("add_prefix_space") && metaspace["add_prefix_space"] == false) return false;
  return !metaspace.contains("prepend_scheme") || metaspace["prepend_scheme"] == "always";
}

bool spans_two_words(const VocabEntry& entry) {
  constexpr std::string_view kMark = "▁";
  const std::string_view text = entry.text;
  for (auto at = text.find(kMark, 1); at != std::string_view::npos; at = text.find(kMark, at + 1)) {
    const auto before = static_cast<unsigned char>(text[at - 1]);
    if (!text.substr(0, at).ends_with(kMark) && (before >= 0x80 || std::isalnum(before) != 0 || before == '_'))
      return true;
  }
  return false;
}

bool move_space_into_normalizer(TokenizerSpec& spec) {
  const auto* byte_level = find_step(spec, "pre_tokenizer", "ByteLevel");
  const auto* metaspace = find_step(spec, "pre_tokenizer", "Metaspace");
  const bool byte_level_prepends =
      byte_level != nullptr && byte_level->value("add_prefix_space", OrderedJson()) == true;
  if (!byte_level_prepends && (metaspace == nullptr || !always_prepends(*metaspace))) return false;

  const auto splitters = steps_of(spec, "pre_tokenizer");
  const bool splits_whitespace = splitters[0]["type"] == "WhitespaceSplit";
  // Moving the step would change how the normalized tokens that are already there match.
  if (byte_level_prepends || splitters.size() != (splits_whitespace ? 2 : 1) ||
      !(*metaspace).value("replacement", OrderedJson()).is_string() ||
      std::ranges::any_of(spec.added_tokens, &AddedToken::normalized)) {
    warn(
        "This tokenizer puts a space before each stretch of text, so one will follow a new word even where the text "
        "has none.");
    return false;
  }

  const std::string mark = (*metaspace)["replacement"];
  auto steps = steps_of(spec, "normalizer");
  if (splits_whitespace) {
    steps.push_back(replace_step("Regex", "\\s+", " "));
    steps.push_back({{"type", "Strip"}, {"strip_left", true}, {"strip_right", true}});
  }
  steps.push_back({{"type", "Prepend"}, {"prepend", mark}});
  steps.push_back(replace_step("String", " ", mark));
  steps.push_back(replace_step("Regex", "\\A" + mark + mark, mark));  // Text that began with a space got no second one.
  const auto split = metaspace->value("split", OrderedJson(true));
  spec.pipeline["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", mark}, {"prepend_scheme", "never"}, {"split", split}};
  set_steps(spec, "normalizer", steps);
  return true;
}

}  // namespace

bool is_word(const std::string& text) {
  const auto code = first_character(text).code;
  if (code < 0x80) return std::isalnum(code) != 0;
  const bool latin_to_sinhala = code >= 0xC0 && code < 0xE00;
  const bool georgian_to_ethiopic = code >= 0x10A0 && code < 0x1380;
  const bool accented = code >= 0x1E00 && code < 0x2000;
  const bool hangul = code >= 0xAC00 && code < 0xD7B0;
  return latin_to_sinhala || georgian_to_ethiopic || accented || hangul;
}

bool reads_as_other_bytes(const std::string& text) { return from_byte_level(text).value_or(text) != text; }

bool mend_byte_level_decoder(TokenizerSpec& spec, std::span<const std::string> tokens) {
  if (find_step(spec, "decoder", "ByteLevel") == nullptr || std::ranges::none_of(tokens, reads_as_other_bytes))
    return false;
  auto steps = steps_of(spec, "decoder").get<std::vector<OrderedJson>>();
  std::vector<OrderedJson> mends;
  for (const auto& token : tokens) {
    if (reads_as_other_bytes(token))
      mends.push_back(replace_step("Regex", whole_token_regex(token), to_byte_level(token)));
  }
  steps.insert(steps.begin(), mends.begin(), mends.end());
  // A respelling is longer than its token, so with the longest first no step can match what an earlier one wrote.
  const auto mends_end = std::ranges::find_if_not(steps, is_respelling);
  std::ranges::stable_sort(steps.begin(), mends_end, std::greater{}, [](const OrderedJson& step) {
    return step["content"].get_ref<const std::string&>().size();
  });
  if (const auto count = mends_end - steps.begin(); count > 1000) {
    warn(concat(count, " added tokens with accents each need a decoder step, which makes decoding slow."));
  }
  set_steps(spec, "decoder", steps);
  return true;
}

WordSpacing mend_word_spacing(TokenizerSpec& spec, bool whole_words) {
  WordSpacing spacing{.changed = move_space_into_normalizer(spec)};
  spacing.take_their_space = find_step(spec, "normalizer", "Prepend") != nullptr;
  auto steps = steps_of(spec, "normalizer");
  spacing.ignores_second_mark = std::ranges::count(steps, replace_step("Regex", "\\A▁▁", "▁")) > 0;
  if (!spacing.take_their_space || !whole_words || std::ranges::any_of(steps, is_word_gap_step)) return spacing;
  // The gap would part an entry that holds the end of one word and the start of the next.
  spacing.can_be_whole = std::ranges::count(steps, replace_step("String", " ", "▁")) > 0 &&
                         std::ranges::none_of(spec.vocab, spans_two_words);
  if (!spacing.can_be_whole) return spacing;
  steps.push_back(word_gap_step());
  set_steps(spec, "normalizer", steps);
  const auto put_first = [&](const char* stage, const OrderedJson& step) {
    auto others = steps_of(spec, stage);
    others.insert(others.begin(), step);
    set_steps(spec, stage, others);
  };
  put_first("pre_tokenizer", word_gap_removal_step());
  if (!steps_of(spec, "decoder").empty())
    put_first("decoder", replace_step("String", " ▁", "▁"));  // For a token of several words.
  spacing.changed = true;
  return spacing;
}

bool mend_dropped_spaces(TokenizerSpec& spec, std::span<const std::string> tokens) {
  const auto* strip = find_step(spec, "normalizer", "Strip");
  const bool drops = find_step(spec, "pre_tokenizer", "WhitespaceSplit") != nullptr ||
                     (strip != nullptr && strip->value("strip_right", OrderedJson()) == true);
  const auto* metaspace = find_step(spec, "decoder", "Metaspace");
  if (tokens.empty() || !drops || metaspace == nullptr) return false;
  auto steps = OrderedJson::array();
  for (const auto& token : tokens)
    steps.push_back(replace_step("Regex", whole_token_regex(token), metaspace->value("replacement", "▁") + token));
  for (auto& step : steps_of(spec, "decoder")) steps.push_back(std::move(step));
  set_steps(spec, "decoder", steps);
  return true;
}

}  // namespace tokengraft
