#include "teacher/translator.h"

#include <algorithm>

#include "tokengraft/core/utf8.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/surgery/token_classes.h"

#include "data/chat_frame.h"

namespace tokengraft {
namespace {

/// A window or a sample may begin or end within a character, and a tokenizer takes only whole ones.
std::string without_stray_bytes(std::string text) {
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = first_character(std::string_view(text).substr(at));
    if (code < 0) text.replace(at, size, size, '?');
    at += size;
  }
  return text;
}

/// Where those tokens lie in a text of `size` bytes that ends as they do. Unlike a tokenizer's spans, they part the
/// tokens that share a character.
std::vector<TextSpan> byte_spans(const Notation& notation, std::span<const std::int64_t> ids, std::size_t size) {
  std::vector<TextSpan> spans(ids.size());
  for (auto i = ids.size(); i-- > 0; size = spans[i].begin)
    spans[i] = {size - std::min(size, notation.bytes_of(ids[i]).size()), size};
  return spans;
}

std::int64_t markers_in(const Notation& notation, const Notation::Ids& ids) {
  return std::ranges::count_if(ids, [&](auto id) { return notation.bytes_of(id).empty(); });
}

bool goes_on_with(std::span<const std::int64_t> ids, const Notation::Ids& start) {
  return !start.empty() && std::ranges::mismatch(start, ids).in1 == start.end();
}

}  // namespace

Notation::Notation(const Checkpoint& model, const TokenizerSpec& spec)
    : tokenizer(spec),
      bytes(token_bytes(spec)),
      boundaries(boundary_ids(model, tokenizer)),
      start(start_ids(model, tokenizer)),
      turn_end(turn_end_id(model, tokenizer)),
      frame(chat_frame(model, tokenizer, 3)),
      adds_space(spell(encode("a")).starts_with(' ')) {}

std::string_view Notation::bytes_of(std::int64_t id) const {
  return id < std::ssize(bytes) ? bytes[id] : std::string_view();
}

std::string Notation::spell(std::span<const std::int64_t> ids) const {
  std::string text;
  for (const auto id : ids) text += bytes_of(id);
  return text;
}

Translator::Translator(const Notation& source, const Notation& target) : source_(source), target_(target) {
  if (source.frame.empty()) return;
  // With no template, the target reads each message on a line of its own.
  const auto line_end = target.encode("\n");
  const auto theirs = target.frame.empty() ? std::vector{target.start, line_end, line_end, line_end} : target.frame;
  std::vector<Phrase> frames;
  bool differs = false;
  for (std::size_t i = 0; i < theirs.size(); ++i) {
    // A template may mark its turns with ordinary words, but white space alone is no mark.
    if (markers_in(source, source.frame[i]) > 0 ||
        source.spell(source.frame[i]).find_first_not_of(" \n") != std::string::npos)
      frames.emplace_back(source.frame[i], theirs[i]);
    differs = differs || source.spell(source.frame[i]) != target.spell(theirs[i]) ||
              markers_in(source, source.frame[i]) != markers_in(target, theirs[i]);
  }
  std::ranges::stable_sort(frames, std::greater{}, [](const Phrase& frame) { return frame.first.size(); });
  if (differs) frames_ = std::move(frames);
}

std::optional<std::int64_t> Translator::marker_for(std::int64_t id) const {
  if (id == source_.turn_end && target_.turn_end) return target_.turn_end;
  if (std::ranges::count(source_.boundaries.end_ids, id) > 0) return target_.boundaries.eos;
  const auto text = source_.tokenizer.token_of(id);
  const auto same = text ? target_.tokenizer.id_of(*text) : std::nullopt;
  return same || id != source_.boundaries.bos ? same : target_.boundaries.bos;
}

std::optional<Translator::Phrase> Translator::phrase_at(std::span<const std::int64_t> document,
                                                        std::size_t place) const {
  const auto rest = document.subspan(place);
  for (const auto& frame : frames_) {
    if (goes_on_with(rest, frame.first)) return frame;
  }
  if (place == 0 && goes_on_with(rest, source_.start)) return Phrase(source_.start, target_.start);
  if (!source_.bytes_of(rest.front()).empty()) return std::nullopt;
  const auto marker = marker_for(rest.front());
  return Phrase({rest.front()}, marker ? Ids{*marker} : Ids());
}

void Translator::append_text(Translation& translation, std::span<const std::int64_t> text, std::size_t done) const {
  if (text.empty()) return;
  const auto bytes = source_.spell(text);
  const auto whole = without_stray_bytes(bytes);
  const std::size_t added_space = source_.adds_space && whole.starts_with(' ') ? 1 : 0;
  const auto read = std::string_view(whole).substr(added_space);
  auto [ids, spans] = target_.tokenizer.encode_with_spans(read, {.add_special_tokens = false});
  for (auto& span : spans) span = {span.begin + added_space, span.end + added_space};
  const auto spelled = target_.spell(ids);
  if (spelled.ends_with(read)) spans = byte_spans(target_, ids, whole.size());

  const auto own_spans = byte_spans(source_, text, whole.size());
  // Where only one of them adds a space, they disagree on the first token.
  if (!spelled.starts_with(whole.front()) && !translation.seams.empty() && translation.seams.back().old_count == done)
    translation.seams.pop_back();
  for (const auto [old_count, new_count] : find_seams(own_spans, spans)) {
    if (old_count == 0) continue;
    if (const auto last = own_spans[old_count - 1].end - 1; whole[last] == bytes[last])
      translation.seams.push_back({done + old_count, translation.ids.size() + new_count});
  }
  translation.ids.insert(translation.ids.end(), ids.begin(), ids.end());
}

Translation Translator::operator()(std::span<const std::int64_t> document) const {
  Translation translation;
  std::size_t done = 0;
  for (std::size_t place = 0; place < document.size();) {
    const auto phrase = phrase_at(document, place);
    if (!phrase) {
      ++place;
      continue;
    }
    append_text(translation, document.subspan(done, place - done), done);
    translation.ids.insert(translation.ids.end(), phrase->second.begin(), phrase->second.end());
    done = place += phrase->first.size();
    if (!translation.ids.empty()) translation.seams.push_back({done, translation.ids.size()});
  }
  append_text(translation, document.subspan(done), done);

  // A window from the middle of a text has none of the ids that the target's tokenizer puts before every text.
  const bool is_chat = !target_.frame.empty() && goes_on_with(translation.ids, target_.frame.front());
  if (const auto leading = target_.tokenizer.frame().first; !is_chat && !goes_on_with(translation.ids, leading)) {
    translation.ids.insert(translation.ids.begin(), leading.begin(), leading.end());
    for (auto& seam : translation.seams) seam.new_count += leading.size();
  }
  return translation;
}

}  // namespace tokengraft
