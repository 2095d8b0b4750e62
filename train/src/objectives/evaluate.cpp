#include "tokengraft/train/evaluate.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <numbers>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/loss.h"

#include "objectives/predictions.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kDefaultWindow = 2048;

/// Short windows are packed up to this many tokens, so that each weight read serves many.
constexpr std::int64_t kPassTokens = 1024;

/// Windows that wait for one pass.
struct Windows {
  std::vector<std::vector<std::int64_t>> inputs;
  std::vector<TokenPart> parts;
  std::vector<std::int64_t> labels;
};

void add_windows(Evaluation& total, const Decoder& model, const Windows& windows, const AdapterChoice& adapter) {
  Batch batch{PackedTokens::pack(windows.inputs), at::tensor(windows.labels)};
  batch.tokens.parts = windows.parts;
  add_predictions(total, {std::shared_ptr<void>(), &model}, batch, adapter);
}

/// Cuts the tokens of one document after another into windows, and scores them.
class WindowScorer {
 public:
  WindowScorer(const Decoder& model, std::int64_t window, const EvaluateOptions& options)
      : model_(model), window_(window), options_(options) {}

  /// `progress` is the share of the data that ends with this token.
  void add(std::int64_t id, bool scored, TokenPart part, double progress) {
    tokens_.push_back({id, scored, part});
    progress_ = progress;
    if (std::ssize(tokens_) < window_) return;
    queue_window();
    tokens_.erase(tokens_.begin(), tokens_.begin() + window_ / 2);
  }

  /// The next document is scored in windows of `window` tokens.
  void end_document(std::int64_t window) {
    queue_window();
    tokens_.clear();
    window_ = window;
  }

  void run_batch() {
    if (batch_.labels.empty()) return;
    add_windows(result, model_, batch_, options_.adapter);
    result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    batch_ = {};
    if (options_.on_progress) options_.on_progress(progress_, result);
  }

  Evaluation result;

 private:
  struct Token {
    std::int64_t id;
    bool to_score;
    TokenPart part;
  };

  void queue_window() {
    auto last = std::ssize(tokens_) - 1;
    while (last > 0 && !tokens_[last].to_score) --last;
    if (last < 1) return;
    if (std::ssize(batch_.labels) + last > std::max(window_, kPassTokens)) run_batch();
    auto& input = batch_.inputs.emplace_back();
    for (std::int64_t i = 0; i < last; ++i) {
      input.push_back(tokens_[i].id);
      batch_.parts.push_back(tokens_[i].part);
      batch_.labels.push_back(std::exchange(tokens_[i + 1].to_score, false) ? tokens_[i + 1].id : kNoLabel);
    }
    if (std::ssize(batch_.labels) + 1 >= kPassTokens) run_batch();
  }

  const Decoder& model_;
  std::int64_t window_;
  const EvaluateOptions& options_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::deque<Token> tokens_;
  Windows batch_;
  double progress_ = 0;
};

}  // namespace

std::optional<double> Evaluation::bits_per_byte() const {
  return bytes == 0 || has_unknown ? std::nullopt
                                   : std::optional(nats / std::numbers::ln2 / static_cast<double>(bytes));
}

Evaluation evaluate(const Decoder& model, ExampleReader& examples, const EvaluateOptions& options) {
  model.config().require_next_token("A score in bits per byte");
  const auto context = model.config().context;
  const auto window = options.seq_len.value_or(std::min(context, kDefaultWindow));
  if (window < 2 || window > context) {
    fail(ErrorKind::usage, "The sequence length must be from 2 to the model's context of ", context, ", not ", window,
         ".");
  }
  const at::NoGradGuard no_grad;
  WindowScorer scorer(model, window, options);
  double progress = 0;
  while (const auto example = examples.next()) {
    if (model.schedule({options.adapter}) && example->lacks_turns()) fail_without_turns(examples.place(example->line));
    // An answer needs all of its prompt, which it has in training.
    const bool stays_whole = !options.seq_len && (!example->turns.empty() || example->is_masked);
    if (!example->continues)
      scorer.end_document(stays_whole ? std::clamp(std::ssize(example->ids), window, context) : window);
    const double share = (examples.progress() - progress) / static_cast<double>(example->ids.size() + 1);
    for (std::size_t i = 0; i < example->ids.size(); ++i)
      scorer.add(example->ids[i], example->scored[i], example->part(i), progress += share);
    scorer.result.bytes += example->bytes;
    scorer.result.has_unknown |= example->has_unknown;
  }
  scorer.end_document(window);
  scorer.run_batch();
  if (scorer.result.tokens == 0) {
    fail(ErrorKind::usage,
         "The data has nothing to score: no text, completion or assistant's reply, and no two ids in a row.");
  }
  return scorer.result;
}

}  // namespace tokengraft
