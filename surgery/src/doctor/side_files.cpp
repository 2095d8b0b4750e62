#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "tokengraft/io/sentencepiece.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"

#include "doctor/checks.h"

// Files that repeat the vocabulary or the weights. transformers may ignore them, but other programs do not.

namespace tokengraft {
namespace {

using TokenIds = std::unordered_map<std::string_view, std::int64_t>;

/// The first way in which a file's tokens differ from the tokenizer's; empty if they agree.
std::string first_difference(const std::vector<VocabEntry>& listed, const TokenIds& real) {
  for (const auto& entry : listed) {
    const auto found = real.find(entry.text);
    if (entry.text.empty() || (found != real.end() && found->second == entry.id)) continue;
    return concat("it gives ", in_quotes(entry.text), " id ", entry.id, ", where the tokenizer has ",
                  found == real.end() ? "no such token" : concat(found->second));
  }
  return "";
}

/// A whole vocabulary may leave out added tokens, and nothing else.
std::string first_missing(const std::vector<VocabEntry>& listed, const Examination& exam) {
  std::unordered_set<std::string_view> texts;
  for (const auto& entry : listed) texts.insert(entry.text);
  for (const auto& entry : exam.spec->vocab) {
    if (!exam.is_added(entry.id) && !texts.contains(entry.text)) return "it lacks " + exam.name({entry.id});
  }
  return "";
}

/// The tokenizer that `files` alone describe.
TokenizerSpec spec_from(const Checkpoint& model, const std::vector<std::string>& files) {
  Checkpoint part;
  for (const auto& file : files) part.files[file] = model.files.at(file);
  return load_tokenizer_spec(part).value();
}

std::vector<VocabEntry> sentence_pieces(std::string_view model) {
  std::vector<VocabEntry> pieces;
  for (auto& piece : parse_sentencepiece(model, "It").pieces)
    pieces.push_back({std::move(piece.text), std::ssize(pieces)});
  return pieces;
}

class SideFiles {
 public:
  explicit SideFiles(Examination& exam) : exam_(exam), model_(exam.model) {
    for (const auto& entry : exam.spec->vocab) ids_[entry.text] = entry.id;
    for (const auto& token : exam.spec->added_tokens) ids_[token.content] = token.id;
  }

  void check_vocabularies() {
    if (!has("tokenizer.json")) return;
    const auto compare = [&](const std::vector<std::string>& files) {
      const auto copy = spec_from(model_, files);
      auto difference = first_difference(copy.vocab, ids_);
      if (difference.empty()) difference = first_missing(copy.vocab, exam_);
      report(files.front(), difference, Severity::error);
      if (files.size() > 1 && copy.merges != exam_.spec->merges) {
        report(files.back(),
               concat("its ", copy.merges.size(), " merges are not the tokenizer's ", exam_.spec->merges.size()),
               Severity::warning);
      }
    };
    if (has("vocab.json") && has("merges.txt"))
      exam_.attempt("vocab.json", [&] { compare({"vocab.json", "merges.txt"}); });
    if (has("vocab.txt") && exam_.spec->pipeline["model"]["type"] == "WordPiece")
      exam_.attempt("vocab.txt", [&] { compare({"vocab.txt"}); });
    // Some classes shift SentencePiece's ids, so only the pieces are compared.
    for (const char* file : {"tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"}) {
      if (!has(file)) continue;
      exam_.attempt(file, [&] {
        const auto pieces = sentence_pieces(*model_.text(file));
        if (pieces.empty()) return;
        report(file,
               pieces.size() > exam_.tokens.size()
                   ? concat("it has ", pieces.size(), " pieces, and the tokenizer ", exam_.tokens.size())
                   : first_missing(pieces, exam_),
               Severity::warning);
      });
    }
  }

  void check_added_tokens() {
    std::vector<VocabEntry> listed;
    const auto legacy = read("added_tokens.json");
    for (const auto& item : legacy.items()) {
      if (item.value().is_number_integer()) listed.push_back({item.key(), item.value()});
    }
    report("added_tokens.json", first_difference(listed, ids_), Severity::error);

    listed.clear();
    const auto decoder = read(kTokenizerConfigFile).value("added_tokens_decoder", Json::object());
    for (const auto& item : decoder.items())
      listed.push_back({configured_token(item.value()), std::atoll(item.key().c_str())});
    report(kTokenizerConfigFile, first_difference(listed, ids_), Severity::error);
  }

  void check_roles() {
    constexpr const char* kFile = "special_tokens_map.json";
    const auto config = read(kTokenizerConfigFile);
    const auto map = read(kFile);
    for (const auto& item : map.items()) {
      const auto here = configured_token(item.value());
      const auto there = configured_token(config.value(item.key(), Json()));
      if (here.empty() || there.empty() || here == there) continue;
      const auto follow_config = [key = item.key(), there](Checkpoint& model) {
        auto mended = model.config(kFile);
        mended[key] = there;
        model.set_config(mended, kFile);
      };
      // Without that list transformers prefers the map, so nothing tells which of the two is stale.
      const bool config_wins = config.contains("added_tokens_decoder");
      exam_.add({.code = "stale-side-file",
                 .severity = Severity::warning,
                 .message = concat(kFile, " gives ", printable(item.key()), " as ", in_quotes(here),
                                   ", but tokenizer_config.json as ", in_quotes(there), "."),
                 .remedy = "Make both name the token that the model was trained with.",
                 .fix = config_wins ? std::function<void(Checkpoint&)>(follow_config) : nullptr});
    }
  }

 private:
  [[nodiscard]] bool has(const std::string& file) const { return model_.files.contains(file); }
  [[nodiscard]] Json read(const std::string& file) const { return model_.config(file); }

  void report(const std::string& file, const std::string& difference, Severity severity) {
    if (difference.empty()) return;
    exam_.add({.code = "stale-side-file",
               .severity = severity,
               .message = concat(file, " does not match the tokenizer: ", difference,
                                 ". Programs that read it will tokenize in another way."),
               .remedy = "Rewrite it from the tokenizer, or delete a file that only repeats tokenizer.json.",
               .fix = rewrite_tokenizer(*exam_.spec)});
  }

  Examination& exam_;
  const Checkpoint& model_;
  TokenIds ids_;
};

}  // namespace

void check_side_files(Examination& exam) {
  if (exam.spec == nullptr) return;
  SideFiles files(exam);
  files.check_vocabularies();
  files.check_added_tokens();
  files.check_roles();
}

void check_weight_copies(Examination& exam) {
  if (!exam.input) return;
  for (const std::string file : {"model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (std::ranges::count(exam.model.other_weights, file) == 0) continue;
    exam.attempt(file, [&] {
      const auto copy = Checkpoint::open(exam.model.path / file);
      const auto rows = copy.tensor(find_input_table(copy, exam.options.hints).name).shape()[0];
      if (rows == exam.rows) return;
      exam.add({.code = "stale-weights",
                .message = concat(file, " holds another copy of the weights, with ", rows, " rows instead of ",
                                  exam.rows, ". Which one loads depends on the program."),
                .remedy = "Delete the older copy.",
                // `save` leaves it out in any case, but that is a fix only if the tokenizer fits the copy that stays.
                .fix = rows > exam.rows && std::ssize(exam.tokens) > exam.rows
                           ? nullptr
                           : std::function<void(Checkpoint&)>(
                                 [file](Checkpoint& model) { std::erase(model.other_weights, file); })});
    });
  }
}

void check_marks(Examination& exam) {
  for (const auto& file : exam.model.marked_files) {
    exam.add({.code = "byte-order-mark",
              .message = concat(printable(file),
                                " starts with a byte-order mark, which transformers fails on or takes for text."),
              .remedy = "Save it as UTF-8 without one.",
              .fix = [file](Checkpoint& model) { std::erase(model.marked_files, file); }});
  }
}

}  // namespace tokengraft
