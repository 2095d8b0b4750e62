#include "tokengraft/train/distill.h"

#include <algorithm>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/train/trainer.h"

#include "distill/snippets.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kSnippetsPerStep = 4;
constexpr std::int64_t kMaxSnippets = std::int64_t{1} << 24;

/// Gives the input tables the trained rows, and leaves everything else to the recipe that they started from.
class DistilledRows final : public RowInitializer {
 public:
  DistilledRows(std::shared_ptr<const RowInitializer> start, const Adapter& adapter)
      : start_(std::move(start)),
        ids_(adapter.table_rows()->ids),
        input_(on_host(adapter.table_rows())),
        per_layer_(on_host(adapter.per_layer_rows())) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    const auto start = start_->make_rows(request);
    const bool is_input = request.role == TableRole::input && request.stream == 0;
    const bool is_per_layer =
        request.role == TableRole::other && per_layer_.defined() && start.width == per_layer_.size(1);
    if (!is_input && !is_per_layer) return start;
    std::vector<std::int64_t> places;
    for (const auto id : ids_) places.push_back(std::ranges::lower_bound(request.ids, id) - request.ids.begin());
    return RowSource::of(
        start.read(0, start.rows).to(at::kFloat).index_copy(0, at::tensor(places), is_input ? input_ : per_layer_));
  }

 private:
  static at::Tensor on_host(const std::optional<TrainedRows>& rows) {
    return rows ? rows->values.detach().to(at::kCPU, at::kFloat) : at::Tensor();
  }

  std::shared_ptr<const RowInitializer> start_;
  std::vector<std::int64_t> ids_;
  at::Tensor input_;
  at::Tensor per_layer_;
};

/// One model's side of the work.
struct Reader {
  Reader(const Checkpoint& checkpoint, std::shared_ptr<Decoder> loaded)
      : model(std::move(loaded)), tokenizer(load_tokenizer(checkpoint)), start(start_ids(checkpoint, tokenizer)) {}

  /// The snippets' `ids`, each after the start tokens, and where their `places` then lie.
  [[nodiscard]] std::pair<PackedTokens, at::Tensor> pack(std::span<const Snippet> snippets,
                                                         std::vector<std::int64_t> Snippet::* ids,
                                                         std::vector<std::int64_t> Snippet::* places) const {
    std::vector<std::vector<std::int64_t>> documents;
    std::vector<std::int64_t> matched;
    std::int64_t offset = 0;
    for (const auto& snippet : snippets) {
      auto& document = documents.emplace_back(snippet.*ids);
      document.insert(document.begin(), start.begin(), start.end());
      for (const auto place : snippet.*places) matched.push_back(offset + place + std::ssize(start));
      offset += std::ssize(document);
    }
    return {PackedTokens::pack(documents), at::tensor(matched).to(model->device())};
  }

  std::shared_ptr<Decoder> model;
  Tokenizer tokenizer;
  std::vector<std::int64_t> start;
};

/// Without its adapter the student is the teacher, if it keeps each row that the teacher reads. If so, this gives the
/// teacher those rows' new ids.
bool borrow_student(Reader& teacher, std::vector<Snippet>& snippets, const VocabEdit& edit) {
  const auto moved = edit.old_to_new();
  const auto is_kept = [&](std::int64_t id) { return id < std::ssize(moved) && moved[id] >= 0; };
  if (edit.swap || !std::ranges::all_of(teacher.start, is_kept) ||
      !std::ranges::all_of(snippets, [&](const Snippet& each) { return std::ranges::all_of(each.old_ids, is_kept); }))
    return false;
  for (auto& id : teacher.start) id = moved[id];
  for (auto& snippet : snippets) std::ranges::for_each(snippet.old_ids, [&](std::int64_t& id) { id = moved[id]; });
  return true;
}

std::vector<Snippet> snippets_at(const std::vector<Snippet>& snippets, std::span<const std::int64_t> items) {
  std::vector<Snippet> chosen;
  for (const auto item : items) chosen.push_back(snippets[item]);
  return chosen;
}

/// The squared distance between the two models' hidden states where both have read the same text, relative to the
/// teacher's size. Each batch counts once.
LossTerm matching_term(const Reader& teacher, const Reader& student, const std::vector<Snippet>& snippets) {
  const auto distance = [&](const Pass& pass) {
    const auto chosen = snippets_at(snippets, pass.batch().items);
    const auto [old_tokens, old_places] = teacher.pack(chosen, &Snippet::old_ids, &Snippet::old_places);
    const auto new_places = student.pack(chosen, &Snippet::new_ids, &Snippet::new_places).second;
    const auto target =
        teacher.model->forward(old_tokens, {.adapter = none}).index_select(0, old_places).to(at::kFloat);
    return at::mse_loss(pass.hidden().index_select(0, new_places).to(at::kFloat), target) / target.square().mean();
  };
  return {.name = "hidden_states", .sum = distance, .count = [](const Batch&) { return 1.0; }};
}

}  // namespace

VocabEdit distill(VocabEdit edit, const Checkpoint& base, const Corpus& corpus, const DistillOptions& options) {
  if (options.snippets < 1 || options.snippets > kMaxSnippets)
    fail(ErrorKind::usage, "`snippets` must be from 1 to ", kMaxSnippets, ", not ", options.snippets, ".");
  if (options.snippets_per_token < 1 || options.snippet_tokens < 1 || !(options.learning_rate > 0))
    fail(ErrorKind::usage, "The snippets a token, their length and the learning rate must be positive.");
  std::vector<std::int64_t> ids;
  for (const auto& token : edit.added) ids.push_back(token.second);
  if (ids.empty()) return edit;
  if (has_own_adapter(base))
    fail(ErrorKind::unsupported, "A model with an Engram or LLoPA part cannot be distilled. Use `init=pieces`.");

  if (is_encoder_family(base.config()))
    fail(ErrorKind::unsupported,
         "`init=distill` needs a model that predicts the next token. 'adapt' trains an encoder's new rows.");
  const auto edited = apply(edit, base);
  const Reader student(edited, load_model(edited, options.load));
  Reader teacher(base, student.model);
  auto fitted = options;
  fitted.snippet_tokens =
      std::clamp<std::int64_t>((teacher.model->config().context - 1) / kMostGrowth, 1, options.snippet_tokens);
  auto snippets = choose_snippets(corpus, teacher.tokenizer, student.tokenizer, ids, fitted);
  if (snippets.empty())
    fail(ErrorKind::usage, "The corpus holds none of the new tokens, so there is nothing to distil from.");
  if (!borrow_student(teacher, snippets, edit)) teacher.model = load_model(base, options.load);
  std::set<std::int64_t> unseen(ids.begin(), ids.end());
  for (const auto& snippet : snippets) std::ranges::for_each(snippet.new_ids, [&](auto id) { unseen.erase(id); });
  if (!unseen.empty())
    warn(concat(unseen.size(), " of the ", ids.size(),
                " new tokens are in no snippet, so their rows are not distilled."));
  const at::AutoGradMode with_gradients(true);
  const auto adapter = attach(student.model, {.rows = ids});
  const auto& rows = adapter->table_rows()->values;
  std::vector terms = {matching_term(teacher, student, snippets)};
  if (!adapter->head_rows()) terms.push_back(cross_entropy_term());
  const auto batch_of = [&](std::span<const std::int64_t> items) {
    return Batch::of(student.pack(snippets_at(snippets, items), &Snippet::new_ids, &Snippet::new_places).first);
  };
  Trainer trainer(adapter, BatchSource{std::ssize(snippets), batch_of},
                  {.batch_size = kSnippetsPerStep,
                   .learning_rate = options.learning_rate * rows.detach().square().mean().sqrt().item<double>(),
                   .warmup = 0,
                   .decay = "linear",
                   .max_gradient_norm = 0,
                   .seed = options.seed},
                  std::move(terms));
  while (!trainer.done()) {
    const auto step = trainer.step();
    if (options.on_progress) options.on_progress(static_cast<double>(step.step) / static_cast<double>(step.steps));
  }

  edit.sources.insert(edit.sources.end(), corpus.files.begin(), corpus.files.end());
  edit.initializer = std::make_shared<DistilledRows>(edit.initializer, *adapter);
  return edit;
}

VocabEdit plan_edit(const Checkpoint& base, const Corpus& corpus, InitOptions init, const EditPlanner& plan,
                    DistillOptions options) {
  if (!init.is("distill")) return plan(init, corpus);
  if (corpus.files.empty() && corpus.texts.empty())
    fail(ErrorKind::usage, "`init=distill` needs `corpus`, text that holds the new tokens.");
  init.method = "pieces";
  options.seed = init.seed;
  const auto text = corpus.rereadable();
  return options.dry_run ? plan(init, text) : distill(plan(init, text), base, text, options);
}

}  // namespace tokengraft
