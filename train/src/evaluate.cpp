#include "tokengraft/train/evaluate.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <numbers>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/llopa.h"
#include "tokengraft/core/memory_reuse.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kDefaultWindow = 2048;

/// Short windows are packed up to this many tokens, so that each weight read serves many.
constexpr std::int64_t kPassTokens = 1024;

/// How many logits exist at a time, unless that would be fewer rows than make an efficient product.
constexpr std::int64_t kLogitBudget = 8'000'000;
constexpr std::int64_t kFewestLogitRows = 128;

/// Windows that wait for one pass.
struct Batch {
  std::vector<std::vector<std::int64_t>> inputs;
  std::vector<TokenPart> parts;
  std::int64_t size = 0;
  std::vector<std::int64_t> rows;  ///< Those of the pass whose next token is scored.
  std::vector<std::int64_t> targets;
};

double total_nats(const Decoder& model, const Batch& batch) {
  const auto on_device = [&](const auto& list) { return at::tensor(list, at::kLong).to(model.device()); };
  const auto step = std::max(kLogitBudget / model.config().vocab_size, kFewestLogitRows);
  const auto stream = run_all_layers(model, PackedTokens::pack(batch.inputs), batch.parts);
  const auto hidden = model.final_norm(stream.index_select(0, on_device(batch.rows))).split(step);
  const auto targets = on_device(batch.targets).unsqueeze(1).split(step);
  double nats = 0;
  for (std::size_t i = 0; i < hidden.size(); ++i) {
    auto logits = model.logits(hidden[i]).to(at::promote_types(model.dtype(), at::kFloat));
    const auto right = logits.gather(1, targets[i]);
    const auto largest = logits.amax(1, true);
    // In place, unlike logsumexp. The floor is below any effect on the sum, and above exp's slow underflow.
    const auto losses = logits.sub_(largest).clamp_min_(-80).exp_().sum(1, true).log_() + (largest - right);
    nats += losses.cpu().sum(at::kDouble).item<double>();
  }
  if (!std::isfinite(nats)) {
    fail(ErrorKind::damaged, "The model's logits are not finite. 'tokengraft doctor MODEL' looks for the cause.");
  }
  return nats;
}

/// Cuts the tokens of one document after another into windows, and scores them.
class WindowScorer {
 public:
  WindowScorer(const Decoder& model, std::int64_t window, std::function<void(double, const Evaluation&)> on_progress)
      : model_(model), window_(window), on_progress_(std::move(on_progress)) {}

  /// `progress` is the share of the data that ends with this token.
  void add(std::int64_t id, bool scored, TokenPart part, double progress) {
    tokens_.push_back({id, scored, part});
    progress_ = progress;
    if (std::ssize(tokens_) < window_) return;
    queue_window();
    tokens_.erase(tokens_.begin(), tokens_.begin() + window_ / 2);
  }

  void end_document() {
    queue_window();
    tokens_.clear();
  }

  void run_batch() {
    if (batch_.size == 0) return;
    result.nats += total_nats(model_, batch_);
    result.tokens += std::ssize(batch_.targets);
    result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    batch_ = {};
    if (on_progress_) on_progress_(progress_, result);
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
    if (batch_.size + last > std::max(window_, kPassTokens)) run_batch();
    auto& input = batch_.inputs.emplace_back();
    for (std::int64_t i = 0; i < last; ++i) {
      input.push_back(tokens_[i].id);
      batch_.parts.push_back(tokens_[i].part);
      if (!std::exchange(tokens_[i + 1].to_score, false)) continue;
      batch_.rows.push_back(batch_.size + i);
      batch_.targets.push_back(tokens_[i + 1].id);
    }
    batch_.size += last;
    if (batch_.size + 1 >= kPassTokens) run_batch();
  }

  const Decoder& model_;
  std::int64_t window_;
  std::function<void(double, const Evaluation&)> on_progress_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::deque<Token> tokens_;
  Batch batch_;
  double progress_ = 0;
};

}  // namespace

std::optional<double> Evaluation::bits_per_byte() const {
  return bytes == 0 || has_unknown ? std::nullopt
                                   : std::optional(nats / std::numbers::ln2 / static_cast<double>(bytes));
}

Evaluation evaluate(const Decoder& model, ExampleReader& examples, const EvaluateOptions& options) {
  const auto context = model.config().context;
  const auto window = options.seq_len.value_or(std::min(context, kDefaultWindow));
  if (window < 2 || window > context) {
    fail(ErrorKind::usage, "The sequence length must be from 2 to the model's context of ", context, ", not ", window,
         ".");
  }
  const at::NoGradGuard no_grad;
  const MemoryReuse memory_reuse;
  WindowScorer scorer(model, window, options.on_progress);
  double progress = 0;
  while (const auto example = examples.next()) {
    if (model.llopa && example->lacks_turns()) fail_without_turns(examples.place(example->line));
    if (!example->continues) scorer.end_document();
    const double share = (examples.progress() - progress) / static_cast<double>(example->ids.size() + 1);
    for (std::size_t i = 0; i < example->ids.size(); ++i)
      scorer.add(example->ids[i], example->scored[i], example->part(i), progress += share);
    scorer.result.bytes += example->bytes;
    scorer.result.has_unknown |= example->has_unknown;
  }
  scorer.end_document();
  scorer.run_batch();
  if (scorer.result.tokens == 0) {
    fail(ErrorKind::usage,
         "The data has nothing to score: no text, completion or assistant's reply, and no two ids in a row.");
  }
  return scorer.result;
}

}  // namespace tokengraft
