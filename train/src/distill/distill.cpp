#include "tokengraft/train/distill.h"

#include <algorithm>
#include <random>
#include <set>

#include <ATen/ATen.h>
#include <torch/optim/adam.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/train/adapter.h"
#include "tokengraft/train/loss.h"

#include "snippets.h"

namespace tokengraft {
namespace {

constexpr std::size_t kSnippetsPerStep = 4;
constexpr std::int64_t kMaxSnippets = std::int64_t{1} << 24;

/// Gives the input table the trained rows, and leaves everything else to the recipe that they started from.
class DistilledRows final : public RowInitializer {
 public:
  DistilledRows(std::shared_ptr<const RowInitializer> start, std::vector<std::int64_t> ids, at::Tensor values)
      : start_(std::move(start)), ids_(std::move(ids)), values_(std::move(values)) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    const auto start = start_->make_rows(request);
    if (request.role != TableRole::input || request.stream != 0) return start;
    std::vector<std::int64_t> places;
    for (const auto id : ids_) places.push_back(std::ranges::lower_bound(request.ids, id) - request.ids.begin());
    return RowSource::of(start.read(0, start.rows).to(at::kFloat).index_copy(0, at::tensor(places), values_));
  }

 private:
  std::shared_ptr<const RowInitializer> start_;
  std::vector<std::int64_t> ids_;
  at::Tensor values_;
};

/// One model's side of the work.
struct Reader {
  Reader(const Checkpoint& checkpoint, const LoadOptions& options)
      : model(load_model(checkpoint, options)), tokenizer(load_tokenizer(checkpoint)) {
    const auto ids = boundary_ids(checkpoint, tokenizer);
    start = ids.bos ? ids.bos : ids.eos;
  }

  /// The snippets' `ids`, each after the start token, and where their `places` then lie.
  [[nodiscard]] std::pair<PackedTokens, at::Tensor> pack(std::span<const Snippet> snippets,
                                                         std::vector<std::int64_t> Snippet::* ids,
                                                         std::vector<std::int64_t> Snippet::* places) const {
    std::vector<std::vector<std::int64_t>> documents;
    std::vector<std::int64_t> matched;
    std::int64_t offset = 0;
    for (const auto& snippet : snippets) {
      auto& document = documents.emplace_back(snippet.*ids);
      if (start) document.insert(document.begin(), *start);
      for (const auto place : snippet.*places) matched.push_back(offset + place + (start ? 1 : 0));
      offset += std::ssize(document);
    }
    return {PackedTokens::pack(documents), at::tensor(matched).to(model->device())};
  }

  std::shared_ptr<Decoder> model;
  Tokenizer tokenizer;
  std::optional<std::int64_t> start;
};

at::Tensor snippet_loss(const Reader& teacher, const Reader& student, std::span<const Snippet> snippets, bool tied) {
  const auto [old_tokens, old_places] = teacher.pack(snippets, &Snippet::old_ids, &Snippet::old_places);
  const auto [new_tokens, new_places] = student.pack(snippets, &Snippet::new_ids, &Snippet::new_places);
  at::Tensor target;
  {
    const at::NoGradGuard no_grad;
    target = teacher.model->forward(old_tokens).index_select(0, old_places).to(at::kFloat);
  }
  const auto hidden = student.model->forward(new_tokens);
  auto loss = at::mse_loss(hidden.index_select(0, new_places).to(at::kFloat), target) / target.square().mean();
  if (!tied) return loss;
  const auto labels = Batch::of(new_tokens).labels.to(hidden.device());
  const auto logits = student.model->logits(hidden).to(at::kFloat);
  return loss + at::cross_entropy_loss(logits, labels, {}, at::Reduction::Sum, kNoLabel) / new_tokens.size();
}

}  // namespace

VocabEdit distill(VocabEdit edit, const Checkpoint& base, const Corpus& corpus, const DistillOptions& options) {
  if (options.snippets < 1 || options.snippets > kMaxSnippets)
    fail(ErrorKind::usage, "--snippets must be from 1 to ", kMaxSnippets, ", not ", options.snippets, ".");
  if (options.snippets_per_token < 1 || options.snippet_tokens < 1 || !(options.learning_rate > 0))
    fail(ErrorKind::usage, "The snippets a token, their length and the learning rate must be positive.");
  std::vector<std::int64_t> ids;
  for (const auto& token : edit.added) ids.push_back(token.second);
  if (ids.empty()) return edit;
  if (has_own_adapter(base))
    fail(ErrorKind::unsupported, "A model with an Engram or LLoPA part cannot be distilled. Use --init pieces.");

  const Reader teacher(base, options.load);
  const Reader student(apply(edit, base), options.load);
  auto fitted = options;
  fitted.snippet_tokens =
      std::clamp<std::int64_t>((teacher.model->config().context - 1) / kMostGrowth, 1, options.snippet_tokens);
  auto snippets = choose_snippets(corpus, teacher.tokenizer, student.tokenizer, ids, fitted);
  if (snippets.empty())
    fail(ErrorKind::usage, "The corpus holds none of the new tokens, so there is nothing to distil from.");
  std::set<std::int64_t> unseen(ids.begin(), ids.end());
  for (const auto& snippet : snippets) std::ranges::for_each(snippet.new_ids, [&](auto id) { unseen.erase(id); });
  if (!unseen.empty())
    warn(concat(unseen.size(), " of the ", ids.size(),
                " new tokens are in no snippet, so their rows are not distilled."));
  std::mt19937_64 random(options.seed);
  for (auto i = snippets.size(); i > 1; --i) std::swap(snippets[i - 1], snippets[random() % i]);

  const at::AutoGradMode with_gradients(true);
  const auto adapter = attach(student.model, {.rows = ids});
  const bool tied = !adapter->head_rows();
  const auto& rows = adapter->table_rows()->values;
  const auto rate = options.learning_rate * rows.detach().square().mean().sqrt().item<double>();
  torch::optim::Adam optimizer({rows}, torch::optim::AdamOptions(rate));
  const auto fraction = [&](std::size_t done) {
    return static_cast<double>(done) / static_cast<double>(snippets.size());
  };
  for (std::size_t done = 0; done < snippets.size(); done += kSnippetsPerStep) {
    if (options.on_progress) options.on_progress(fraction(done));
    optimizer.param_groups().front().options().set_lr(rate * (1 - fraction(done)));
    optimizer.zero_grad();
    const auto batch = std::span(snippets).subspan(done, std::min(kSnippetsPerStep, snippets.size() - done));
    snippet_loss(teacher, student, batch, tied).backward();
    optimizer.step();
  }
  edit.sources.insert(edit.sources.end(), corpus.files.begin(), corpus.files.end());
  edit.initializer =
      std::make_shared<DistilledRows>(edit.initializer, std::move(ids), rows.detach().to(at::kCPU, at::kFloat));
  return edit;
}

}  // namespace tokengraft
