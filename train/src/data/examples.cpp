#include "tokengraft/train/examples.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/completion_ids.h"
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

bool begins_with(std::span<const std::int64_t> ids, const std::vector<std::int64_t>& start) {
  return std::ranges::mismatch(start, ids).in1 == start.end();
}

}  // namespace

class ExampleReader::State {
 public:
  State(const DataFiles& data, const Checkpoint& checkpoint, std::int64_t vocab_size, const ExampleOptions& options)
      : documents_(data), checkpoint_(checkpoint), vocab_size_(vocab_size), options_(options) {
    if (const auto spec = load_tokenizer_spec(checkpoint)) {
      tokenizer_.emplace(*spec);
      unknown_ = spec->unknown_id();
    }
    prompt_start_ = prompt_start_ids(checkpoint, tokenizer_);
    text_start_ = start_ids(checkpoint, tokenizer_);
    start_ = start_id(checkpoint, tokenizer_);
    eos_ = boundary_ids(checkpoint, tokenizer_).eos;
    has_template_ = tokenizer_ && !chat_template_sources(checkpoint).empty();
  }

  std::optional<Example> next() {
    const auto document = documents_.next();
    if (!document) {
      require_mostly_known();
      return std::nullopt;
    }
    line_ = document->line;
    try {
      auto example = encode(*document);
      example.line = line_;
      example.is_preference = document->is_preference;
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

  [[nodiscard]] double progress() const { return documents_.progress(pieces_.held_bytes()); }

 private:
  const Tokenizer& tokenizer() const {
    if (!tokenizer_)
      fail(ErrorKind::not_found, R"(The model has no tokenizer, so its data must be lines of {"input_ids"}.)");
    return *tokenizer_;
  }

  void note_unknown_text(Example& example) {
    if (!unknown_ || unknown_ == start_ || unknown_ == eos_) return;
    for (std::size_t i = 0; i < example.ids.size(); ++i) {
      if (!example.scored[i]) continue;
      ++labels_;
      if (example.ids[i] != unknown_) continue;
      ++unknown_labels_;
      example.has_unknown = true;
      example.scored[i] = !options_.for_training;  // Else the model would learn to write it.
    }
    if (!example.has_unknown || std::exchange(warned_of_unknown_, true)) return;
    warn(concat(place(line_), ": some text becomes the unknown token, ",
                in_quotes(tokenizer().token_of(*unknown_).value_or("")),
                options_.for_training ? ". That token is not learned." : ". It has no bits per byte."));
  }

  void require_mostly_known() const {
    constexpr std::int64_t kLabelsPerUnknown = 5;
    if (!options_.for_training || unknown_labels_ * kLabelsPerUnknown <= labels_) return;
    fail(ErrorKind::mismatch, "The tokenizer cannot spell this data: ", unknown_labels_, " of its ", labels_,
         " tokens to learn are the unknown token. Give the model tokens for it first, with 'tokengraft extend'.");
  }

  /// A text that brings its own start tokens keeps them, and they are no text to count.
  void begin_text(Example& example, std::span<const std::int64_t> ids) {
    if (!start_ && !std::exchange(warned_, true)) {
      warn("The model has no BOS or EOS token to put before a text, so each text's first token is not scored.");
    }
    if (!begins_with(ids, text_start_)) {
      append(example, text_start_, false);
      return append(example, ids, true);
    }
    for (const auto id : text_start_)
      example.bytes -= std::min(example.bytes, std::ssize(tokenizer().token_of(id).value_or("")));
    append(example, text_start_, false);
    append(example, ids.subspan(text_start_.size()), true);
  }

  /// In training an end token follows, unless one is there with at most white space after it.
  void end_text(Example& example) const {
    if (!options_.for_training) return;
    auto last = example.ids.size();
    while (last > 1 && example.ids[last - 1] != eos_ &&
           tokenizer().decode(std::span(example.ids).subspan(last - 1, 1)).find_first_not_of(" \t\n") ==
               std::string::npos)
      --last;
    if (last <= 1 || example.ids[last - 1] != eos_ || !example.scored[last - 1]) append(example, eos_, true);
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
    begin_text(example, tokenizer().encode(document.text, kBare));
    end_text(example);
    return example;
  }

  Example encode_piece(std::string_view text, bool last) {
    const auto part = pieces_.push(tokenizer(), text, last);
    Example example{.bytes = part.bytes, .continues = in_plain_text_, .is_partial = !last};
    if (part.ids.empty() && !last) return example;
    if (std::exchange(in_plain_text_, !last)) {
      append(example, part.ids, true);
    } else {
      begin_text(example, part.ids);
    }
    if (last) end_text(example);
    return example;
  }

  Example encode_completion(const Document& document) {
    const auto prompt = tokenizer().encode(document.prompt, kBare);
    const auto completion = completion_ids(tokenizer(), document.prompt, prompt, document.text);
    Example example{.bytes = std::ssize(document.text)};
    const auto& start = prompt.empty() ? text_start_ : prompt_start_;
    if (!begins_with(prompt, start)) append(example, start, false);
    // In `generate`, too, all that follows the start token is the user's.
    const std::size_t prompt_begin = !example.ids.empty() && example.ids.front() == start_ ? 1 : 0;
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
    example.bytes = scored_bytes(example);
    return example;
  }

  DocumentReader documents_;
  Checkpoint checkpoint_;
  std::int64_t vocab_size_;
  ExampleOptions options_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatEncoder> chat_;
  std::vector<std::int64_t> prompt_start_;
  std::vector<std::int64_t> text_start_;
  std::optional<std::int64_t> start_;
  std::optional<std::int64_t> eos_;
  std::optional<std::int64_t> unknown_;
  PiecewiseEncoder pieces_;
  std::int64_t line_ = 0;
  std::int64_t labels_ = 0;
  std::int64_t unknown_labels_ = 0;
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
std::string ExampleReader::place(std::int64_t line) const { return state_->place(line); }
std::size_t ExampleReader::source() const { return state_->source(); }
double ExampleReader::progress() const { return state_->progress(); }

}  // namespace tokengraft
