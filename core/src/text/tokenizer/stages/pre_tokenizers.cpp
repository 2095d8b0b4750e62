#include "text/tokenizer/stages/pre_tokenizers.h"

#include <array>
#include <utility>

#include "text/tokenizer/characters.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/stages/normalizers.h"

namespace tokengraft::tokenizing {
namespace {

/// Each step is a level of recursion.
constexpr std::size_t kMaxSteps = 256;

using Steps = std::vector<Splitter>;

/// What becomes of a delimiter.
enum class Behavior : std::uint8_t { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior behavior_of(const Component& component) {
  static const Choices<Behavior> kBehaviors = {{"Removed", Behavior::removed},
                                               {"Isolated", Behavior::isolated},
                                               {"MergedWithPrevious", Behavior::merged_with_previous},
                                               {"MergedWithNext", Behavior::merged_with_next},
                                               {"Contiguous", Behavior::contiguous}};
  return component.has("behavior") ? component.choose("behavior", kBehaviors) : Behavior::isolated;
}

bool joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  if (left_is_delimiter == right_is_delimiter) return behavior == Behavior::contiguous;
  return behavior == (left_is_delimiter ? Behavior::merged_with_next : Behavior::merged_with_previous);
}

/// Matches single characters, as a Pattern would.
struct CharacterClass {
  bool (*contains)(std::int32_t);

  template <class Visit>
  void for_each_match(std::string_view text, Visit visit) const {
    for_each_character(text, [&](std::int32_t code, std::size_t begin, std::size_t end) {
      if (contains(code)) visit(begin, end);
    });
  }
};

/// With `invert`, the delimiters are what lies between the matches.
template <class Matcher>
Splitter splitter(Matcher matcher, Behavior behavior, bool invert = false) {
  return [matcher = std::move(matcher), behavior, invert](const Piece& piece, const PieceSink& sink) {
    TextSpan held;
    bool after_delimiter = false;
    const auto flush = [&] {
      if (held.begin < held.end && !(behavior == Behavior::removed && after_delimiter))
        sink(piece.slice(held.begin, held.end));
      held.begin = held.end;
    };
    const auto extend = [&](std::size_t end, bool is_delimiter) {
      if (!joins(behavior, after_delimiter, is_delimiter)) flush();
      held.end = end;
      after_delimiter = is_delimiter;
    };
    matcher.for_each_match(piece.text, [&](std::size_t begin, std::size_t end) {
      if (begin > held.end) extend(begin, invert);
      extend(end, !invert);
    });
    if (held.end < piece.text.size()) extend(piece.text.size(), invert);
    flush();
  };
}

Splitter rewriting(Rewriter rewriter) {
  return [rewriter = std::move(rewriter)](const Piece& piece, const PieceSink& sink) {
    Rewrite out(piece);
    rewriter(piece, out);
    sink(out.piece());
  };
}

Steps byte_level(const Component& component) {
  Steps steps;
  if (component.flag("add_prefix_space", true)) {
    steps.push_back(rewriting([](const Piece& in, Rewrite& out) {
      if (!in.text.starts_with(' ')) out.put(" ", 0, 1);
      out.keep(0, in.text.size());
    }));
  }
  if (component.flag("use_regex", true)) {
    const auto words = Pattern::regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
    steps.push_back(splitter(words, Behavior::isolated));
  }
  steps.push_back(rewriting(spell_bytes));
  return steps;
}

Steps metaspace(const Component& component) {
  const Metaspace settings(component);
  Steps steps = {rewriting([settings](const Piece& in, Rewrite& out) {
    const bool wanted = settings.prepend == Metaspace::Prepend::always ||
                        (settings.prepend == Metaspace::Prepend::first && in.leading > 0);
    if (wanted && !in.text.starts_with(' ') && !in.text.starts_with(settings.replacement))
      out.put(settings.replacement, 0, 1);
    std::size_t copied = 0;
    for (auto at = in.text.find(' '); at != std::string_view::npos; at = in.text.find(' ', copied)) {
      out.keep(std::exchange(copied, at + 1), at);
      out.put(settings.replacement, at, at + 1);
    }
    out.keep(copied, in.text.size());
  })};
  if (component.flag("split", true))
    steps.push_back(splitter(Pattern::literal(settings.replacement), Behavior::merged_with_next));
  return steps;
}

/// Drops white space, and makes each punctuation mark a word.
Steps bert(const Component& /*component*/) {
  static constexpr auto kEndsWord = [](std::int32_t code) { return is_space(code) || is_punctuation(code); };
  std::array<bool, 0x80> ascii_ends{};
  for (std::int32_t code = 0; code < std::ssize(ascii_ends); ++code) ascii_ends[code] = kEndsWord(code);
  return {[ascii_ends](const Piece& piece, const PieceSink& sink) {
    std::size_t word = 0;
    for_each_character(piece.text, [&](std::int32_t code, std::size_t begin, std::size_t end) {
      if (!(code < std::ssize(ascii_ends) ? ascii_ends[code] : kEndsWord(code))) return;
      if (word < begin) sink(piece.slice(word, begin));
      if (!is_space(code)) sink(piece.slice(begin, end));
      word = end;
    });
    if (word < piece.text.size()) sink(piece.slice(word, piece.text.size()));
  }};
}

/// Stands for one that a GGUF file names and that we lack. All that cuts no text works without it.
Steps unknown_of_llama_cpp(const Component& component) {
  return {[name = component.text("name")](const Piece& /*piece*/, const PieceSink& /*sink*/) {
    fail(ErrorKind::unsupported, "The GGUF file's pre-tokenizer, ", in_quotes(name),
         ", is not one that tokengraft knows, so text cannot be cut as llama.cpp cuts it. Work on ids instead.");
  }};
}

Steps delimiter(const Component& component) {
  return {splitter(Pattern::literal(component.character("delimiter")), Behavior::removed)};
}

Steps digits(const Component& component) {
  const auto behavior = component.flag("individual_digits", false) ? Behavior::isolated : Behavior::contiguous;
  return {splitter(CharacterClass{is_number}, behavior)};
}

Steps punctuation(const Component& component) {
  return {splitter(CharacterClass{is_punctuation}, behavior_of(component))};
}

Steps split_by_pattern(const Component& component) {
  return {splitter(Pattern::of(component), behavior_of(component), component.flag("invert", false))};
}

Steps words_and_symbols(const Component& /*component*/) {
  return {splitter(Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), Behavior::removed, true)};
}

Steps between_spaces(const Component& /*component*/) { return {splitter(CharacterClass{is_space}, Behavior::removed)}; }

}  // namespace

Metaspace::Metaspace(const Component& component) : replacement(component.character("replacement")) {
  static const Choices<Prepend> kSchemes = {
      {"always", Prepend::always}, {"first", Prepend::first}, {"never", Prepend::never}};
  if (component.has("prepend_scheme")) prepend = component.choose("prepend_scheme", kSchemes);
  if (!component.flag("add_prefix_space", true)) prepend = Prepend::never;
}

PreTokenizer::PreTokenizer(const OrderedJson& pipeline) {
  static const Choices<Steps (*)(const Component&)> kKinds = {
      {"BertPreTokenizer", bert},
      {"ByteLevel", byte_level},
      {"CharDelimiterSplit", delimiter},
      {"Digits", digits},
      {"Metaspace", metaspace},
      {"Punctuation", punctuation},
      {"Split", split_by_pattern},
      {"Whitespace", words_and_symbols},
      {"WhitespaceSplit", between_spaces},
      {"LlamaCpp", unknown_of_llama_cpp},
  };
  const auto components = Component::steps(pipeline, "pre_tokenizer", "pretokenizers");
  if (components.size() > kMaxSteps) {
    fail(ErrorKind::limit, "tokenizer.json has ", components.size(), " pre-tokenizers; the limit is ", kMaxSteps, ".");
  }
  for (const auto& component : components) {
    for (auto& step : component.choose("type", kKinds)(component)) steps_.push_back(std::move(step));
  }
  defers_spelling_ = !components.empty() && components.back().text("type") == "ByteLevel";
  if (defers_spelling_) steps_.pop_back();
}

void PreTokenizer::run(std::size_t step, const Piece& piece, const PieceSink& sink) const {
  if (step == steps_.size()) return sink(piece);
  if (step + 1 == steps_.size()) return steps_[step](piece, sink);
  const auto next = [&](const Piece& part) { run(step + 1, part, sink); };
  steps_[step](piece, std::cref(next));
}

}  // namespace tokengraft::tokenizing
