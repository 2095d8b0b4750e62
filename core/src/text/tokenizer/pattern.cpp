#include "text/tokenizer/pattern.h"

#include <array>
#include <limits>
#include <new>
#include <utility>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/tokenizer/piece.h"
#include "text/tokenizer/regex_dialect.h"

namespace tokengraft::tokenizing {
namespace {

/// Steps that one search may take, on top of an allowance for each byte of the text.
constexpr std::size_t kBaseSteps = 10'000'000;
constexpr std::size_t kStepsPerByte = 16;
constexpr std::size_t kMaxStackBytes = std::size_t{256} << 20;

template <auto Free>
struct Deleter {
  void operator()(auto* pointer) const { Free(pointer); }
};
template <class Type, auto Free>
using Owned = std::unique_ptr<Type, Deleter<Free>>;
using Code = Owned<pcre2_code, pcre2_code_free>;

Code compile(const std::string& pattern, int& error) {
  const Owned<pcre2_compile_context, pcre2_compile_context_free> context(pcre2_compile_context_create(nullptr));
  if (!context) throw std::bad_alloc();
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  PCRE2_SIZE offset = 0;
  return Code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset,
                            context.get()));
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// What a thread needs to search.
struct Searcher {
  Owned<pcre2_match_data, pcre2_match_data_free> data{pcre2_match_data_create(1, nullptr)};
  Owned<pcre2_match_context, pcre2_match_context_free> context{pcre2_match_context_create(nullptr)};
  Owned<pcre2_jit_stack, pcre2_jit_stack_free> stack{pcre2_jit_stack_create(1 << 15, kMaxStackBytes, nullptr)};
  const PCRE2_SIZE* bounds = nullptr;
  std::size_t sized_for = 0;

  Searcher() {
    if (!data || !context) throw std::bad_alloc();
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    pcre2_set_heap_limit(context.get(), kMaxStackBytes >> 10);
    bounds = pcre2_get_ovector_pointer(data.get());
  }

  void allow_for(std::size_t size) {
    if (std::exchange(sized_for, size) == size) return;
    const auto steps =
        std::min<std::size_t>(kBaseSteps + kStepsPerByte * size, std::numeric_limits<std::uint32_t>::max());
    pcre2_set_match_limit(context.get(), static_cast<std::uint32_t>(steps));
  }
};

}  // namespace

struct Pattern::Compiled {
  Code code;
  bool jit = false;
};

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.source_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(const std::string& source) {
  int error = 0;
  auto code =
      compile(to_pcre2(source, [&](const std::string& part) { return compile(part, error) != nullptr; }), error);
  if (!code) {
    fail(ErrorKind::unsupported, "tokenizer.json: the regex ", in_quotes(source),
         " does not compile: ", describe(error), ".");
  }
  const bool jit = pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE) == 0;
  auto pattern = literal(source);
  pattern.compiled_ = std::make_shared<Compiled>(Compiled{std::move(code), jit});
  return pattern;
}

Pattern Pattern::of(const Component& component) {
  const auto pattern = component.child("pattern");
  return pattern.has("Regex") ? regex(pattern.text("Regex")) : literal(pattern.text("String"));
}

std::optional<TextSpan> Pattern::find(std::string_view text, std::size_t from) const {
  if (!compiled_) {
    const auto at = text.find(source_, from);
    return at == std::string_view::npos ? std::nullopt : std::optional(TextSpan{at, at + source_.size()});
  }
  thread_local Searcher searcher;
  searcher.allow_for(text.size());
  const int result = (compiled_->jit ? pcre2_jit_match : pcre2_match)(
      compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from, PCRE2_NO_UTF_CHECK,
      searcher.data.get(), searcher.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    fail(ErrorKind::limit, "The tokenizer's regex ", in_quotes(source_), " gave up on this text: ", describe(result),
         ".");
  }
  return TextSpan{searcher.bounds[0], searcher.bounds[1]};
}

std::string Pattern::replace(std::string_view text, std::string_view content) const {
  std::string out;
  std::size_t copied = 0;
  for_each_match(text, [&](std::size_t begin, std::size_t end) {
    require_bounded(out.size() + begin - copied + content.size());
    out.append(text.substr(copied, begin - copied)).append(content);
    copied = end;
  });
  return std::move(out.append(text.substr(copied)));
}

}  // namespace tokengraft::tokenizing
