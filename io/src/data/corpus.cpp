
#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/progress.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/documents.h"

#include "chat/template_habits.h"

namespace tokengraft {
namespace {

constexpr std::size_t kPassageBytes = std::size_t{64} << 10;
constexpr std::size_t kLongestPassage = std::size_t{1} << 20;

using Visit = std::function<void(const Passage&)>;

/// The last place in `text` that no tokenizer joins across; 0 if there is none.
std::size_t last_cut(std::string_view text) {
  const auto visible = [&](std::size_t at) { return at < text.size() && static_cast<unsigned char>(text[at]) > ' '; };
  for (const char blank : {' ', '\n'}) {
    for (auto at = text.rfind(blank); at != std::string_view::npos && at > 0; at = text.rfind(blank, at - 1)) {
      if (visible(at - 1) && visible(at + 1)) return blank == ' ' ? at : at + 1;
    }
  }
  return 0;
}

/// Cuts one document, which arrives in pieces of whole characters, into passages.
class PassageCutter {
 public:
  explicit PassageCutter(const Visit& visit) : visit_(visit) {}

  void push(std::string_view piece) {
    held_ += piece;
    if (held_.size() < kPassageBytes) return;
    const auto cut = last_cut(held_);
    give(cut == 0 && held_.size() >= kLongestPassage ? held_.size() : cut);
  }

  void finish() { give(held_.size()); }

 private:
  void give(std::size_t size) {
    if (size > 0) visit_({std::string_view(held_).substr(0, size), std::exchange(continues_, true)});
    held_.erase(0, size);
  }

  const Visit& visit_;
  std::string held_;
  bool continues_ = false;
};

void visit_document(std::string_view text, const Visit& visit) {
  PassageCutter cutter(visit);
  while (!text.empty()) {
    auto size = std::min(text.size(), kPassageBytes);
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
    cutter.push(text.substr(0, size));
    text.remove_prefix(size);
  }
  cutter.finish();
}

/// A message's content is a string, or a list of parts that may have a "text".
void visit_messages(const OrderedJson& messages, const Visit& visit) {
  for (const auto& message : messages) {
    for (const auto& call : message.value("tool_calls", OrderedJson()))
      visit_document(json_text(call["function"]), visit);
    for (const auto& part : message["content"]) {
      const auto& text = part.contains("text") ? part["text"] : part;
      if (text.is_string()) visit_document(text.get_ref<const std::string&>(), visit);
    }
  }
}

void visit_files(const DataFiles& files, const Visit& visit) {
  DocumentReader reader(files);
  std::optional<PassageCutter> plain;
  ProgressBar bar("reading the corpus");
  while (const auto document = reader.next()) {
    bar.update(reader.progress());
    if (document->form == DocumentForm::input_ids)
      fail(ErrorKind::usage, reader.place(document->line), " has input_ids, but a corpus must be text.");
    if (document->form == DocumentForm::plain_text) {
      (plain ? *plain : plain.emplace(visit)).push(document->text);
      if (!document->last) continue;
      plain->finish();
      plain.reset();
    } else if (document->form == DocumentForm::instruction || document->form == DocumentForm::pair) {
      for (const auto* text : {&document->prompt, &document->text}) visit_document(*text, visit);
      for (const auto& text : document->negatives) visit_document(text, visit);
    } else {
      visit_document(document->prompt + document->text, visit);
      visit_messages(document->messages, visit);
      if (!document->variables.contains("tools")) continue;
      for (const auto& tool : document->variables["tools"]) visit_document(json_text(tool), visit);
    }
  }
}

}  // namespace

void Corpus::for_each_passage(const Visit& visit) const {
  bool has_text = false;
  const Visit noting = [&](const Passage& passage) {
    has_text = has_text || passage.text.find_first_not_of(" \t\n") != std::string_view::npos;
    if (left_out.empty()) return visit(passage);
    std::string kept;
    for (auto rest = passage.text; !rest.empty();) {
      const auto line = rest.substr(0, rest.find('\n'));
      const auto whole = rest.substr(0, line.size() + 1);
      if (!left_out.contains(line)) kept += whole;
      rest.remove_prefix(whole.size());
    }
    if (!kept.empty()) visit({kept, passage.continues});
  };
  DataFiles data(files, columns);
  data.must_have_columns = must_have_columns;
  data.notes = notes;
  if (!files.empty()) visit_files(data, noting);
  for (const auto& text : texts) {
    check_interrupt();
    require_utf8(text, "A text of the corpus");
    visit_document(text, noting);
  }
  if (!has_text)
    fail(ErrorKind::usage, "The corpus ", files.size() == 1 ? in_quotes(files[0].string()) + ' ' : "",
         "holds no text.");
}

Corpus Corpus::rereadable() const {
  if (std::ranges::none_of(files, [](const auto& file) { return std::filesystem::is_other(file); })) return *this;
  Corpus held;
  for_each_passage([&](const Passage& passage) {
    (passage.continues ? held.texts.back() : held.texts.emplace_back()) += passage.text;
  });
  return held;
}

}  // namespace tokengraft
