#include "data/piecewise_encoder.h"

#include <algorithm>

namespace tokengraft {
namespace {

constexpr std::size_t kContextBytes = 4096;

/// The last token that starts at or before `offset` and shares no character with the one before it; else 0.
std::size_t cut_before(const std::vector<TextSpan>& spans, std::size_t offset) {
  for (auto i = spans.size(); i-- > 1;) {
    if (spans[i].begin <= offset && spans[i].begin >= spans[i - 1].end) return i;
  }
  return 0;
}

}  // namespace

PiecewiseEncoder::Part PiecewiseEncoder::push(const Tokenizer& tokenizer, std::string_view piece, bool last) {
  text_ += piece;
  if (!last && text_.size() < given_ + 2 * kContextBytes) return {};
  const auto [ids, spans] = tokenizer.encode_with_spans(text_, {.add_special_tokens = false});
  const std::size_t first =
      given_ == 0 ? 0
                  : std::ranges::find_if(spans, [&](const auto& span) { return span.end > given_; }) - spans.begin();
  const auto end = last ? ids.size() : cut_before(spans, text_.size() - kContextBytes);
  if (!last && end <= first) return {};

  const auto cut = last ? text_.size() : spans[end].begin;
  Part part{{ids.data() + first, ids.data() + end}, static_cast<std::int64_t>(cut - given_)};
  const auto kept = last ? cut : spans[cut_before(spans, cut - std::min(cut, kContextBytes))].begin;
  text_.erase(0, kept);
  given_ = cut - kept;
  return part;
}

}  // namespace tokengraft
