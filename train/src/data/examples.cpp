#include "tokengraft/train/examples.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"

#include "data/piecewise_encoder.h"

namespace tokengraft {
namespace {

constexpr EncodeOptions kBare{.add_special_tokens = false};

void append(Example& example, std::span<const std::int64_t> ids, bool scored) {
  example.ids.insert(example.ids.end(), ids.begin(), ids.end());
  example.scored.resize(example.ids.size(), scored);
}

void append(Example& example, std::optional<std::int64_t> id, bool scored) {
  if (id) append(example, std::span(&*id, 1), scored);
}

}  // namespace

class ExampleReader::State {
 public:
  State(const DataFiles& data, const Checkpoint& checkpoint, std::int64_t vocab_size, const ExampleOptions& options)
      : documents_(data), data_(data), checkpoint_(checkpoint), vocab_size_(vocab_size), options_(options) {
    if (const auto spec = load_tokenizer_spec(checkpoint)) {
      tokenizer_.emplace(*spec);
      unknown_ = spec->unknown_id();
    }
    leading_ = leading_id(tokenizer_);
    start_ = start_id(checkpoint, tokenizer_);
    eos_ = boundary_ids(checkpoint, tokenizer_).eos;
    has_template_ = tokenizer_ && !chat_template_sources(checkpoint).empty();
  }

  std::optional<Example> next() {
    const auto document = documents_.next();
    if (!document) return std::nullopt;
    line_ = document->line;
    try {
      auto example = encode(*document);
      example.revised = example.revised || document->revised;

      example.line = line_;
      example.parts = mark_parts(example.ids, example.turns, start_);
      if (!example.continues && !example.ids.empty()) example.scored.front() = false;
      for (const auto id : example.ids) {
        if (id >= 0 && id < vocab_size_) continue;
        fail(ErrorKind::mismatch, "Id ", id, " is out of range: the model has ids from 0 to ", vocab_size_ - 1, ".");
      }
      if (document->form != DocumentForm::input_ids) note_unknown_text(example);
      return example;
    } catch (const Error& error) {
      fail(error.kind(), documents_.place(line_), ": ", error.what());
    }
  }

  [[nodiscard]] std::string place(std::int64_t line) const { return documents_.place(line); }

  [[nodiscard]] std::size_t source() const { return documents_.source(); }

  void rewind() {
    documents_ = DocumentReader(data_);
    pieces_ = {};
    in_plain_text_ = false;
  }

  [[nodiscard]] double progress() const { return documents_.progress(pieces_.held_bytes()); }

 private:
  const Tokenizer& tokenizer() const {
    if (!tokenizer_)
      fail(ErrorKind::not_found, R"(The model has no tokenizer, so its data must be lines of {"input_ids"}.)");
    return *tokenizer_;
  }

  void note_unknown_text(Example& example) {
    if (!unknown_ || unknown_ == start_ || unknown_ == eos_) return;
    for (std::size_t i = 0; i < example.ids.size(); ++i)
      example.has_unknown |= example.scored[i] && example.ids[i] == unknown_;
    if (!example.has_unknown || std::exchange(warned_of_unknown_, true)) return;
    warn(concat(place(line_), ": some text becomes the unknown token, ",
                in_quotes(tokenizer().token_of(*unknown_).value_or("")),
                ". The model cannot learn that text, and it has no bits per byte."));
  }

  /// A text that brings its own start token keeps it, and that is no text to count.
  void begin_text(Example& example, std::span<const std::int64_t> ids) {
    if (!start_ && !std::exchange(warned_, true)) {
      warn("The model has no BOS or EOS token to put before a text, so each text's first token is not scored.");
    }
    if (ids.empty() || ids.front() != start_) return append(example, start_, false);
    example.bytes -= std::min(example.bytes, std::ssize(tokenizer().token_of(*start_).value_or("")));
    example.revised = true;
  }

  /// In training an end token follows, unless one is there with at most white space after it.
  void end_text(Example& example) const {
    if (!options_.for_training) return;
    auto last = example.ids.size();
    while (last > 1 && example.ids[last - 1] != eos_ &&
           tokenizer().decode(std::span(example.ids).subspan(last - 1, 1)).find_first_not_of(" \t\n") ==
               std::string::npos)
      --last;
    if (last > 1 && example.ids[last - 1] == eos_ && example.scored[last - 1]) {
      example.revised = true;
    } else {
      append(example, eos_, true);
    }
  }

  /// For ids that came with no text of their own. Special tokens are not text.
  [[nodiscard]] std::int64_t scored_bytes(const Example& example) const {
    if (options_.for_training) return 0;
    std::vector<std::int64_t> ids;
    for (std::size_t i = 1; i < example.ids.size(); ++i) {
      if (example.scored[i]) ids.push_back(example.ids[i]);
    }
    return tokenizer_ ? std::ssize(tokenizer_->decode(ids, {.skip_special_tokens = true})) : 0;
  }

  Example encode(const Document& document) {
    if (document.form == DocumentForm::pair) refuse_pair("It");
    if (document.form == DocumentForm::plain_text) return encode_piece(document.text, document.last);
    if (document.form == DocumentForm::instruction && has_template_) return encode_chat(messages_of(document), nullptr);
    if (document.form == DocumentForm::completion || document.form == DocumentForm::instruction)
      return encode_completion(document);
    if (document.form == DocumentForm::messages) return encode_chat(document.messages, document.variables);
    Example example{.bytes = std::ssize(document.text)};
    if (document.form == DocumentForm::input_ids) {
      append(example, document.ids, true);
      example.is_masked = !document.scored.empty();
      if (example.is_masked) example.scored = document.scored;
      example.bytes = scored_bytes(example);
      return example;
    }
    const auto ids = tokenizer().encode(document.text, kBare);
    begin_text(example, ids);
    append(example, ids, true);
    end_text(example);
    return example;
  }

  Example encode_piece(std::string_view text, bool last) {
    const auto part = pieces_.push(tokenizer(), text, last);
    Example example{.bytes = part.bytes, .continues = in_plain_text_, .plain_text = true, .is_partial = !last};
    if (part.ids.empty() && !last) return example;
    if (!std::exchange(in_plain_text_, !last)) begin_text(example, part.ids);
    append(example, part.ids, true);
    if (last) end_text(example);
    return example;
  }

  Example encode_completion(const Document& document) {
    const auto prompt = tokenizer().encode(document.prompt, kBare);
    // Encoded alone, a completion may gain a leading space. So take it from the whole, unless a token straddles the
    // two.
    auto completion = tokenizer().encode(document.prompt + document.text, kBare);
    if (const auto [rest, first] = std::ranges::mismatch(prompt, completion); rest == prompt.end()) {
      completion.erase(completion.begin(), first);
    } else {
      completion = tokenizer().encode(document.text, kBare);
    }
    Example example{.bytes = std::ssize(document.text)};
    const auto start = options_.for_training && !prompt.empty() ? leading_ : start_;
    example.revised = !prompt.empty() && prompt.front() == start;
    if (!example.revised) append(example, start, false);
    const auto prompt_begin = example.ids.size();
    append(example, prompt, false);
    const auto prompt_end = example.ids.size();
    append(example, completion, true);
    end_text(example);
    const ChatRange reply{prompt_end, example.ids.size()};
    example.turns = {{.role = "user", .whole = {prompt_begin, prompt_end}}, {"assistant", reply, reply}};
    return example;
  }

  Example encode_chat(const OrderedJson& messages, const OrderedJson& variables) {
    if (!chat_) chat_.emplace(checkpoint_, tokenizer());
    ChatOptions options;
    if (!variables.is_null()) options.variables = variables;
    auto chat = chat_->encode_whole(messages, options, options_.for_training);
    Example example{std::move(chat.ids), std::move(chat.assistant), std::move(chat.turns)};
    example.revised =
        chat.revised || std::ranges::any_of(messages, [](const OrderedJson& turn) { return turn.contains("weight"); });

    example.bytes = scored_bytes(example);
    return example;
  }

  DocumentReader documents_;
  DataFiles data_;
  Checkpoint checkpoint_;
  std::int64_t vocab_size_;
  ExampleOptions options_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatEncoder> chat_;
  std::optional<std::int64_t> leading_;
  std::optional<std::int64_t> start_;
  std::optional<std::int64_t> eos_;
  std::optional<std::int64_t> unknown_;
  PiecewiseEncoder pieces_;
  std::int64_t line_ = 0;
  bool in_plain_text_ = false;
  bool has_template_ = false;
  bool warned_ = false;
  bool warned_of_unknown_ = false;
};

void fail_without_turns(const std::string& place) {
  fail(ErrorKind::usage, place, R"( has no prompt and answer, which LLoPA (`lower_k`, `specials`) needs. )",
       R"(Give records of {"prompt", "completion"} or {"messages"}.)");
}

ExampleReader::ExampleReader(const DataFiles& data, const Checkpoint& checkpoint, std::int64_t vocab_size,
                             const ExampleOptions& options)
    : state_(std::make_unique<State>(data, checkpoint, vocab_size, options)) {}
ExampleReader::ExampleReader(ExampleReader&&) noexcept = default;
ExampleReader& ExampleReader::operator=(ExampleReader&&) noexcept = default;
ExampleReader::~ExampleReader() = default;

std::optional<Example> ExampleReader::next() { return state_->next(); }
void ExampleReader::rewind() { state_->rewind(); }
std::string ExampleReader::place(std::int64_t line) const { return state_->place(line); }
std::size_t ExampleReader::source() const { return state_->source(); }
double ExampleReader::progress() const { return state_->progress(); }

}  // namespace tokengraft
