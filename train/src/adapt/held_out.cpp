#include "adapt/held_out.h"

#include <cerrno>
#include <cstring>
#include <deque>
#include <fstream>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/surgery/extend.h"

#include "adapt/translation_examples.h"
#include "data/fingerprint.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kHeldOutBytes = std::size_t{8} << 10;
constexpr std::size_t kHeldOutTranslations = 1000;
constexpr const char* kSpaces = " \t\n";

[[noreturn]] void refuse_mixed_translations(const std::string& place) {
  fail(ErrorKind::usage, place, R"( differs in form from the first record. {"source", "translation"} records are )",
       "learned alone.");
}

/// The document as its file would hold it, without the keys that we ignore.
std::string stored_form(const Document& document, const DocumentReader& reader, bool plain) {
  if (document.is_translation) refuse_mixed_translations(reader.place(document.line));
  if (plain && document.form != DocumentForm::plain_text)
    fail(ErrorKind::usage, reader.place(document.line),
         " is a record, but the corpus began as plain text. Put the records first.");
  if (plain) return document.text;
  if (document.form == DocumentForm::input_ids)
    fail(ErrorKind::usage, reader.place(document.line), " has input_ids, but new tokens are learned from text.");
  if (document.form == DocumentForm::pair) refuse_pair(reader.place(document.line));
  OrderedJson line = {{"text", document.text}};
  if (document.form == DocumentForm::completion) line = {{"prompt", document.prompt}, {"completion", document.text}};
  if (document.form == DocumentForm::messages) line = {{"messages", document.messages}};
  if (document.form == DocumentForm::instruction) line = {{"instruction", document.prompt}, {"output", document.text}};
  auto variables = document.variables;
  if (variables.contains("tools")) line["tools"] = variables["tools"];
  if (variables.is_object()) variables.erase("tools");
  if (!variables.empty()) line["chat_template_kwargs"] = variables;
  return line.dump() + '\n';
}

class Part {
 public:
  Part(const fs::path& folder, const char* stem, bool plain, Fingerprint& fingerprint)
      : path_(folder.empty() ? "" : folder / concat(stem, plain ? ".txt" : ".jsonl")), sum_(fingerprint) {
    if (!path_.empty()) file_.open(path_, std::ios::binary);
  }

  void write(std::string_view text) {
    sum_.add(std::as_bytes(std::span(text)));
    if (!path_.empty() && !(file_ << text << std::flush))
      fail(ErrorKind::io, "Cannot write ", path_, ": ", std::strerror(errno), ".");
  }

 private:
  fs::path path_;
  Fingerprint& sum_;
  std::ofstream file_;
};

/// Where the last `wanted` bytes of `text` begin, moved back to the start of a line. Plain text with lines too long for
/// that is cut before a space, or else a character. 0 if there is no such place.
std::size_t start_of_end(std::string_view text, std::size_t wanted, bool plain) {
  const auto end = text.find_last_not_of(kSpaces) + 1;
  if (end <= wanted) return 0;
  auto cut = end - wanted;
  const auto line = text.rfind('\n', cut - 1) + 1;
  if (!plain || cut - line <= wanted) return line;
  if (const auto space = text.rfind(' ', cut); space != std::string_view::npos && cut - space <= wanted) return space;
  while (cut > 0 && (static_cast<unsigned char>(text[cut]) & 0xC0) == 0x80) --cut;
  return cut;
}

[[noreturn]] void refuse_too_little(const std::string& source, const char* advice) {
  fail(ErrorKind::usage, source, " has too little text to hold some out. Give more lines", advice, ".");
}

/// Copies the records from `first` on into `part`, less those at the end that are to be held out, which it returns.
/// Nothing if too few are left.
std::optional<std::string> copy_translations(const Document& first, DocumentReader& reader, Part& part,
                                             std::size_t most_held) {
  std::deque<std::string> last;
  std::size_t count = 0;
  const auto keep_last = [&](std::size_t kept) {
    for (; last.size() > kept; last.pop_front()) part.write(last.front());
  };
  for (std::optional record = first; record; record = reader.next()) {
    if (!record->is_translation) refuse_mixed_translations(reader.place(record->line));
    auto line = OrderedJson{{"source", record->text}, {"translation", record->prompt}}.dump() + '\n';
    if (has_blank_side(*record)) {
      part.write(line);  // It is never held out, and the training counts what it skips.
      continue;
    }
    last.push_back(std::move(line));
    ++count;
    keep_last(most_held);
  }
  // A search among one source cannot fail.
  keep_last(std::max<std::size_t>(count / 10, 2));
  if (count <= last.size()) return std::nullopt;
  std::string held;
  for (const auto& line : last) held += line;
  return held;
}

/// Copies `source` into a new part, less the end that is to be held out, up to about `held_back` bytes. Returns that
/// end, and whether it is plain text.
std::pair<std::string, bool> copy_text(const DataFiles& files, const fs::path& folder, const char* stem,
                                       std::size_t held_back, Fingerprint& fingerprint, const char* advice = "") {
  DocumentReader reader(files);
  const auto source = files.source_name(0);
  auto document = reader.next();
  if (!document) fail(ErrorKind::usage, source, " holds no text.");
  const bool plain = document->form == DocumentForm::plain_text;
  Part part(folder, stem, plain, fingerprint);
  if (document->is_translation) {
    auto held = copy_translations(*document, reader, part, held_back > 0 ? kHeldOutTranslations : 0);
    if (!held && held_back > 0) refuse_too_little(source, advice);
    if (!held) fail(ErrorKind::usage, source, " has no record with both a source and a translation.");
    return {std::move(*held), plain};
  }
  std::string rest;
  std::size_t written = 0;
  bool has_text = false;
  const auto write_up_to = [&](std::size_t size) {
    part.write(std::string_view(rest).substr(0, size));
    rest.erase(0, size);
    written += size;
  };
  for (bool file_ended = false; document; document = reader.next()) {
    if (std::exchange(file_ended, document->last) && !rest.ends_with('\n')) rest += '\n';
    rest += stored_form(*document, reader, plain);
    has_text = has_text || rest.find_first_not_of(kSpaces) != std::string::npos;
    if (rest.size() > 128 * kHeldOutBytes) write_up_to(start_of_end(rest, 16 * kHeldOutBytes, plain));
  }
  const auto wanted = std::clamp<std::size_t>((written + rest.find_last_not_of(kSpaces) + 1) / 10, 1,
                                              std::max<std::size_t>(held_back, 1));
  write_up_to(held_back > 0 ? start_of_end(rest, wanted, plain) : rest.size());
  if (!has_text) fail(ErrorKind::usage, source, " holds no text.");
  if (written == 0) refuse_too_little(source, advice);
  return {rest, plain};
}

fs::path part_in(const fs::path& folder, const std::string& stem) {
  return fs::exists(folder / (stem + ".txt")) ? folder / (stem + ".txt") : folder / (stem + ".jsonl");
}

/// The length of as much of the start of `line` as fits `most_bytes`: whole words, else whole characters, else one.
std::size_t fitting_start(std::string_view line, std::size_t most_bytes) {
  if (line.size() <= most_bytes) return line.size();
  if (const auto space = line.rfind(' ', most_bytes); space != std::string_view::npos && space > most_bytes / 2)
    return space;
  auto end = first_character(line).size;
  while (end < line.size() && end + first_character(line.substr(end)).size <= most_bytes)
    end += first_character(line.substr(end)).size;
  return end;
}

}  // namespace

std::string split_corpus(const DataFiles& corpus, const std::optional<DataFiles>& held_out, const fs::path& folder,
                         const char* advice) {
  Fingerprint fingerprint;
  if (corpus.source_count() > 0) {
    const auto [end, plain] = copy_text(corpus, folder, "training", held_out ? 0 : kHeldOutBytes, fingerprint, advice);
    if (!held_out) Part(folder, "held-out", plain, fingerprint).write(end);
  }
  if (held_out) copy_text(*held_out, folder, "held-out", 0, fingerprint);
  return concat(std::hex, fingerprint.value);
}

std::vector<DataFiles> each_source(const DataFiles& data) {
  std::vector<DataFiles> sources(data.source_count(), data);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    sources[i].paths.clear();
    if (i == data.paths.size()) continue;
    sources[i].paths = {data.paths[i]};
    sources[i].records.reset();
  }
  return sources;
}

fs::path copy_whole(const DataFiles& text, const fs::path& folder, const std::string& stem) {
  Fingerprint unused;
  copy_text(text, folder, stem.c_str(), 0, unused);
  return part_in(folder, stem);
}

fs::path training_part(const fs::path& folder) { return part_in(folder, "training"); }
fs::path held_out_part(const fs::path& folder) { return part_in(folder, "held-out"); }

bool holds_translations(const fs::path& text) {
  return DocumentReader(text).next().value_or(Document()).is_translation;
}

Corpus new_text_in(const fs::path& text) {
  return {.files = {text}, .columns = holds_translations(text) ? Columns{{"text", "translation"}} : Columns()};
}

Corpus sources_in(const fs::path& translations) { return {.files = {translations}, .columns = {{"text", "source"}}}; }

HeldOutScore count_tokens(const Checkpoint& model, const fs::path& text) {
  const auto stats = token_stats(model, new_text_in(text));
  return {.tokens_per_word = stats.tokens_per_word(), .tokens = stats.tokens};
}

std::vector<std::string> long_lines(const fs::path& text, std::size_t count, std::size_t most_bytes) {
  std::vector<std::string> lines;
  std::set<std::string> seen;
  std::size_t longest = 0;
  Corpus{{text}}.for_each_passage([&](const Passage& passage) {
    auto rest = passage.text;
    for (auto start = rest.find_first_not_of(kSpaces); start != std::string_view::npos;
         start = rest.find_first_not_of(kSpaces)) {
      rest.remove_prefix(start);
      const auto ahead = rest.substr(0, most_bytes + sizeof(char32_t));
      auto line = ahead.substr(0, fitting_start(ahead.substr(0, ahead.find('\n')), most_bytes));
      rest.remove_prefix(line.size());
      line = line.substr(0, line.find_last_not_of(kSpaces) + 1);
      longest = std::max(longest, line.size());
      if (seen.emplace(line).second) lines.emplace_back(line);
    }
  });
  std::erase_if(lines, [&](const auto& line) { return 2 * line.size() < longest; });
  std::vector<std::string> chosen(std::min(count, lines.size()));
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = lines[i * lines.size() / chosen.size()];
  return chosen;
}

bool is_mostly_in(const fs::path& text, const fs::path& corpus) {
  constexpr std::size_t kLines = 8;
  constexpr std::size_t kLineBytes = 120;
  auto absent = long_lines(text, kLines, kLineBytes);
  const auto sought = absent.size();
  Corpus{{corpus}}.for_each_passage([&](const Passage& passage) {
    std::erase_if(absent, [&](const auto& line) { return passage.text.find(line) != std::string_view::npos; });
  });
  return 2 * absent.size() < sought;
}

std::string sample_sentence(const fs::path& text) {
  constexpr std::size_t kCharacters = 110;
  std::string best;
  std::size_t best_miss = SIZE_MAX;
  new_text_in(text).for_each_passage([&](const Passage& passage) {
    std::istringstream lines{std::string(passage.text)};
    for (std::string line; std::getline(lines, line);) {
      line.erase(line.find_last_not_of(kSpaces) + 1);
      std::size_t end = 0;
      std::size_t characters = 0;
      for (; end < line.size() && characters < kCharacters; ++characters)
        end += first_character(std::string_view(line).substr(end)).size;
      // A whole line of nearly that length is best, and a long one cut short is better than a scrap.
      const auto miss = end < line.size() ? kCharacters / 2 : std::max(kCharacters - characters, kCharacters / 8);
      if (miss < best_miss) std::tie(best, best_miss) = std::pair(line.substr(0, end), miss);
    }
  });
  return best;
}

}  // namespace tokengraft
