#include "plan/round_trip.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

std::string escaped_for_regex(std::string_view text) {
  std::string regex;
  for (const char c : text) {
    if (std::string_view("\\^$.|?*+()[]{}").find(c) != std::string_view::npos) regex += '\\';
    regex += c;
  }
  return regex;
}

std::string whole_token_regex(const std::string& text) { return "\\A" + escaped_for_regex(text) + "\\z"; }

/// Past this many tokens, one regex serves all that differ only in their numbers.
constexpr std::size_t kListedOneByOne = 64;
constexpr const char* kDigits = "0123456789";

std::string regex_with_any_numbers(std::string_view text) {
  std::string regex;
  for (auto digit = text.find_first_of(kDigits); digit != std::string_view::npos; digit = text.find_first_of(kDigits)) {
    regex += escaped_for_regex(text.substr(0, digit)) + "[0-9]+";
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(kDigits, digit)));
  }
  return regex + escaped_for_regex(text);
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

/// The step of the pre-tokenizer that puts a space before each stretch of text. After a step that cuts words apart, it
/// spaces out every part, so that such a tokenizer keeps no spaces to begin with.
std::optional<std::size_t> prefixing_step(const TokenizerSpec& spec) {
  auto steps = steps_of(spec, "pre_tokenizer");
  if (steps.empty()) return std::nullopt;
  if (steps[0]["type"] == "ByteLevel" && steps[0]["add_prefix_space"] == true) return 0;
  const std::size_t place = steps.size() > 1 && steps[0]["type"] == "WhitespaceSplit" ? 1 : 0;
  auto& step = steps[place];
  if (step["type"] == "Metaspace" && always_prepends(step) && step["replacement"].is_string()) return place;
  return std::nullopt;
}

/// Runs only the normalizer of `spec`.
Tokenizer normalizer_of(const TokenizerSpec& spec) {
  return Tokenizer(TokenizerSpec{
      .pipeline = {{"normalizer", spec.pipeline.value("normalizer", OrderedJson())}, {"model", {{"type", "BPE"}}}}});
}

/// Tokens that are matched after the normalizer would now meet its space. Matched before it, they cut text as they did.
void match_old_tokens_first(TokenizerSpec& spec) {
  if (std::ranges::none_of(spec.added_tokens, &AddedToken::normalized)) return;
  const auto normalizer = normalizer_of(spec);
  const bool folds_case = normalizer.normalize("A") == normalizer.normalize("a");
  for (auto& token : spec.added_tokens) {
    if (token.normalized && folds_case && !token.special && is_word(token.content)) {
      fail(ErrorKind::unsupported, "This tokenizer cannot keep the spaces around a new token without changing how ",
           in_quotes(token.content), " matches. Add them all to the original model in one step.");
    }
    token.normalized = false;
  }
}

std::string prepended_mark(const TokenizerSpec& spec) {
  return find_step(spec, "normalizer", "Prepend")->value("prepend", "");
}

/// Takes the normalizer's space off a text that starts with one of `forms`. So those tokens get none themselves, and
/// match with or without one before them.
void spare_from_prefix(TokenizerSpec& spec, std::span<const std::string> forms, const char* condition) {
  constexpr std::size_t kLongestRegex = 4000;
  std::set<std::string> regexes;
  for (const auto& form : forms)
    regexes.insert(forms.size() > kListedOneByOne ? regex_with_any_numbers(form) : escaped_for_regex(form));
  const auto mark = escaped_for_regex(prepended_mark(spec));
  auto steps = steps_of(spec, "normalizer");
  for (auto next = regexes.begin(); next != regexes.end();) {
    auto choices = *next++;
    while (next != regexes.end() && choices.size() < kLongestRegex) choices += '|' + *next++;
    steps.push_back(replace_step("Regex", concat("\\A", mark, "(?=(?:", choices, ")", condition, ")"), ""));
  }
  set_steps(spec, "normalizer", steps);
}

/// Characters of Unicode's last private plane, which no normalizer changes.
constexpr std::int32_t kFirstStandIn = 0x10A000;

bool hides_a_marker(const OrderedJson& step) {
  const auto content = step.value("content", OrderedJson());
  return is_respelling(step) && !content.get<std::string>().empty() &&
         first_character(content.get<std::string>()).code >= kFirstStandIn;
}

/// Where the normalizer would change a marker, as by its case, a private character stands in for it meanwhile.
void hide_from_normalizer(TokenizerSpec& spec, std::span<const std::string> markers) {
  constexpr std::size_t kMostHidden = 1000;
  const auto normalizer = normalizer_of(spec);
  const auto frame = prepended_mark(spec);
  const auto survives = [&](const std::string& text) { return normalizer.normalize(text) == frame + text; };
  std::map<std::string, std::string> hidden;  // A regex, to the text that it matches.
  for (const auto& marker : markers) {
    if (survives(marker)) continue;
    const auto digit = marker.find_first_of(kDigits);
    if (markers.size() > kListedOneByOne && digit != std::string::npos && digit > 0 && survives(marker.substr(digit))) {
      const auto head = marker.substr(0, digit);
      hidden[concat(escaped_for_regex(head), "(?=", regex_with_any_numbers(marker.substr(digit)), ")")] = head;
    } else {
      hidden[escaped_for_regex(marker)] = marker;
    }
  }
  auto steps = steps_of(spec, "normalizer").get<std::vector<OrderedJson>>();
  auto count = static_cast<std::size_t>(std::ranges::count_if(steps, hides_a_marker));
  if (count + hidden.size() > kMostHidden) {
    fail(ErrorKind::limit, "The tokenizer's normalizer would change ", count + hidden.size(), " added tokens, such as ",
         in_quotes(hidden.begin()->second), ", and the limit is ", kMostHidden, ". Write them as it leaves them.");
  }
  for (const auto& [regex, text] : hidden) {
    std::string stand_in;
    append_character(stand_in, kFirstStandIn + static_cast<std::int32_t>(count++));
    steps.insert(steps.begin(), replace_step("Regex", regex, stand_in));
    steps.push_back(replace_step("String", stand_in, text));
  }
  // Whole markers first and of those the longest, as one may hold another.
  std::ranges::stable_sort(steps.begin(), std::ranges::find_if_not(steps, hides_a_marker), std::greater{},
                           [](const OrderedJson& step) {
                             const auto regex = step["pattern"]["Regex"].get<std::string>();
                             return std::pair(regex.find("(?=") == std::string::npos, regex.size());
                           });
  set_steps(spec, "normalizer", steps);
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

bool move_space_into_normalizer(TokenizerSpec& spec) {
  const auto place = prefixing_step(spec);
  if (!place) return false;
  match_old_tokens_first(spec);
  auto splitters = steps_of(spec, "pre_tokenizer");
  auto& prefixing = splitters[*place];
  const bool byte_level = prefixing["type"] == "ByteLevel";
  const auto mark = byte_level ? std::string(" ") : prefixing["replacement"].get<std::string>();
  auto steps = steps_of(spec, "normalizer");
  if (*place > 0) {
    steps.push_back(replace_step("Regex", "\\s+", " "));
    steps.push_back({{"type", "Strip"}, {"strip_left", true}, {"strip_right", true}});
  }
  steps.push_back({{"type", "Prepend"}, {"prepend", mark}});
  if (!byte_level) steps.push_back(replace_step("String", " ", mark));
  steps.push_back(replace_step("Regex", "\\A" + mark + mark, mark));  // Text that began with a space got no second one.
  if (byte_level) {
    prefixing["add_prefix_space"] = false;
  } else {
    const auto split = prefixing.value("split", OrderedJson(true));
    prefixing = {{"type", "Metaspace"}, {"replacement", mark}, {"prepend_scheme", "never"}, {"split", split}};
  }
  if (*place > 0) splitters.erase(0);
  set_steps(spec, "pre_tokenizer", splitters);
  set_steps(spec, "normalizer", steps);
  return true;
}

WordSpacing mend_word_spacing(TokenizerSpec& spec, bool whole_words) {
  WordSpacing spacing{.changed = move_space_into_normalizer(spec)};
  spacing.need_sparing = find_step(spec, "normalizer", "Prepend") != nullptr && prepended_mark(spec) == " ";
  spacing.take_their_space = find_step(spec, "normalizer", "Prepend") != nullptr && !spacing.need_sparing;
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

bool spaces_out_markers(const TokenizerSpec& spec) {
  const auto& model = spec.pipeline["model"];
  if (model["type"] == "BPE" && model.value("byte_fallback", OrderedJson()) == true) return false;
  return prefixing_step(spec) || find_step(spec, "normalizer", "Prepend") != nullptr;
}

void mend_marker_spacing(TokenizerSpec& spec, std::span<const std::string> markers) {
  hide_from_normalizer(spec, markers);
  spare_from_prefix(spec, markers, "");
}

void mend_prefixed_words(TokenizerSpec& spec, std::span<const std::string> words, bool whole_words) {
  const auto normalizer = normalizer_of(spec);
  std::vector<std::string> forms;
  for (const auto& word : words) {
    const auto form = normalizer.normalize(word);
    forms.push_back(form.substr(form.starts_with(' ') ? 1 : 0));
  }
  spare_from_prefix(spec, forms, whole_words ? "(?!\\w)" : "");
}

}  // namespace tokengraft
