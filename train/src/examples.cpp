#include "tokengraft/train/examples.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/io/tokenizer_files.h"

#include "piecewise_encoder.h"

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
  State(const std::filesystem::path& data, const Checkpoint& checkpoint, std::int64_t vocab_size,
        const ExampleOptions& options)
      : documents_(data), data_(data), checkpoint_(checkpoint), vocab_size_(vocab_size), options_(options) {
    if (const auto spec = load_tokenizer_spec(checkpoint)) {
      tokenizer_.emplace(*spec);
      unknown_ = spec->unknown_id();
    }
    leading_ = leading_id(tokenizer_);
    start_ = start_id(checkpoint, tokenizer_);
    if (options.for_training) end_ = boundary_ids(checkpoint, tokenizer_).eos;
  }

  std::optional<Example> next() {
    const auto document = documents_.next();
    if (!document && !in_plain_text_) return std::nullopt;
    if (document) line_ = document->line;
    try {
      auto example = document ? encode(*document) : encode_piece("", /*last=*/true);
      example.line = line_;
      example.parts = mark_parts(example.ids, example.turns, start_);
      if (!example.continues && !example.ids.empty()) example.scored.front() = false;
      for (const auto id : example.ids) {
        if (id >= 0 && id < vocab_size_) continue;
        fail(ErrorKind::mismatch, "Id ", id, " is out of range: the model has ids from 0 to ", vocab_size_ - 1, ".");
      }
      if (!document || document->form != DocumentForm::input_ids) warn_once_of_unknown_text(example);
      return example;
    } catch (const Error& error) {
      fail(error.kind(), documents_.place(line_), ": ", error.what());
    }
  }

  [[nodiscard]] std::string place(std::int64_t line) const { return documents_.place(line); }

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

  void warn_once_of_unknown_text(const Example& example) {
    if (!unknown_ || unknown_ == start_ || unknown_ == end_ || std::ranges::count(example.ids, *unknown_) == 0) return;
    warn(concat("Some text of ", data_, " becomes the unknown token, ",
                in_quotes(tokenizer().token_of(*unknown_).value_or("")),
                ". The model cannot learn that text, and its bits per byte come out too low."));
    unknown_.reset();
  }

  void begin_text(Example& example) {
    if (!start_ && !std::exchange(warned_, true)) {
      warn("The model has no BOS or EOS token to put before a text, so each text's first token is not scored.");
    }
    append(example, start_, false);
  }

  /// For ids that came with no text of their own. Special tokens are not text.
  [[nodiscard]] std::int64_t scored_bytes(const Example& example) const {
    std::vector<std::int64_t> ids;
    for (std::size_t i = 1; i < example.ids.size(); ++i) {
      if (example.scored[i]) ids.push_back(example.ids[i]);
    }
    return tokenizer_ ? std::ssize(tokenizer_->decode(ids, {.skip_special_tokens = true})) : 0;
  }

  Example encode(const Document& document) {
    if (document.form == DocumentForm::plain_text) return encode_piece(document.text, /*last=*/false);
    if (document.form == DocumentForm::completion) return encode_completion(document);
    if (document.form == DocumentForm::messages) return encode_chat(document);
    Example example{.bytes = std::ssize(document.text)};
    if (document.form == DocumentForm::input_ids) {
      append(example, document.ids, true);
      example.bytes = scored_bytes(example);
      return example;
    }
    const auto ids = tokenizer().encode(document.text, kBare);
    begin_text(example);
    append(example, ids, true);
    append(example, end_, true);
    return example;
  }

  Example encode_piece(std::string_view text, bool last) {
    const auto part = pieces_.push(tokenizer(), text, last);
    Example example{.bytes = part.bytes, .continues = std::exchange(in_plain_text_, !last), .plain_text = true};
    if (!example.continues) begin_text(example);
    append(example, part.ids, true);
    if (last) append(example, end_, true);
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
    append(example, options_.for_training && !prompt.empty() ? leading_ : start_, false);
    const auto prompt_begin = example.ids.size();
    append(example, prompt, false);
    const auto prompt_end = example.ids.size();
    append(example, completion, true);
    append(example, end_, true);
    const ChatRange reply{prompt_end, example.ids.size()};
    example.turns = {{.role = "user", .whole = {prompt_begin, prompt_end}}, {"assistant", reply, reply}};
    return example;
  }

  Example encode_chat(const Document& document) {
    if (!chat_) chat_.emplace(checkpoint_, tokenizer());
    ChatOptions options;
    if (!document.tools.is_null()) options.variables["tools"] = document.tools;
    auto chat = chat_->encode(document.messages, options);
    Example example{std::move(chat.ids), std::move(chat.assistant), std::move(chat.turns)};
    example.bytes = scored_bytes(example);
    return example;
  }

  DocumentReader documents_;
  std::filesystem::path data_;
  Checkpoint checkpoint_;
  std::int64_t vocab_size_;
  ExampleOptions options_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatEncoder> chat_;
  std::optional<std::int64_t> leading_;
  std::optional<std::int64_t> start_;
  std::optional<std::int64_t> end_;
  std::optional<std::int64_t> unknown_;
  PiecewiseEncoder pieces_;
  std::int64_t line_ = 0;
  bool in_plain_text_ = false;
  bool warned_ = false;
};

void fail_without_turns(const std::string& place) {
  fail(ErrorKind::usage, place, R"( has no prompt and answer, which LLoPA (--lower-k, --specials) needs. )",
       R"(Give JSON Lines of {"prompt", "completion"} or {"messages"}.)");
}

ExampleReader::ExampleReader(const std::filesystem::path& data, const Checkpoint& checkpoint, std::int64_t vocab_size,
                             const ExampleOptions& options)
    : state_(std::make_unique<State>(data, checkpoint, vocab_size, options)) {}
ExampleReader::ExampleReader(ExampleReader&&) noexcept = default;
ExampleReader& ExampleReader::operator=(ExampleReader&&) noexcept = default;
ExampleReader::~ExampleReader() = default;

std::optional<Example> ExampleReader::next() { return state_->next(); }
void ExampleReader::rewind() { state_->rewind(); }
std::string ExampleReader::place(std::int64_t line) const { return state_->place(line); }
double ExampleReader::progress() const { return state_->progress(); }

}  // namespace tokengraft
