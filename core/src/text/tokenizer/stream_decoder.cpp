#include <utility>

#include "tokengraft/core/tokenizer.h"

#include "text/tokenizer/stages/decoders.h"

// A token's text depends on what precedes it, so each is decoded behind the last ids given, whose text is cut off.
namespace tokengraft {
namespace {

using tokenizing::kReplacementCharacter;

/// No character has more bytes, so none has more tokens.
constexpr std::size_t kLongestCharacter = 4;

bool is_silent(const Tokenizer& tokenizer, const DecodeOptions& options, std::int64_t id) {
  return !tokenizer.token_of(id) || (options.skip_special_tokens && tokenizer.is_special(id));
}

}  // namespace

StreamDecoder::StreamDecoder(Tokenizer tokenizer, const DecodeOptions& options, std::span<const std::int64_t> context)
    : tokenizer_(std::move(tokenizer)), options_(options) {
  for (auto id = context.rbegin(); id != context.rend() && window_.size() < kLongestCharacter; ++id) {
    if (is_silent(tokenizer_, options_, *id)) continue;
    window_.insert(window_.begin(), *id);
    given_ = tokenizer_.decode(window_, options_);
    if (!given_.starts_with(kReplacementCharacter)) break;
  }
  given_count_ = window_.size();
}

std::string StreamDecoder::push(std::int64_t id) {
  if (is_silent(tokenizer_, options_, id)) return {};
  window_.push_back(id);
  const auto text = tokenizer_.decode(window_, options_);
  return text.ends_with(kReplacementCharacter) ? std::string() : release(text);
}

std::string StreamDecoder::finish() {
  return given_count_ == window_.size() ? std::string() : release(tokenizer_.decode(window_, options_));
}

std::string StreamDecoder::release(const std::string& text) {
  window_.erase(window_.begin(), window_.begin() + static_cast<std::ptrdiff_t>(given_count_));
  given_count_ = window_.size();
  const auto before = std::exchange(given_, tokenizer_.decode(window_, options_));
  // Stray byte tokens can spoil the text before them, which is too late to take back.
  return text.starts_with(before) ? text.substr(before.size()) : given_;
}

}  // namespace tokengraft
