#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"

#include "loop/collectives.h"
#include "loop/stopwatch.h"
#include "scores/score_text.h"
#include "tasks/task.h"

namespace tokengraft {
namespace {

constexpr double kDefaultBeta = 0.1;

/// A tenth of the usual one: the loss sums over a whole answer, and a model that moves far forgets how to write.
constexpr double kPreferenceRate = 5e-5;

/// An example is the prompt with its chosen answer and then with the rejected one, each with `part` set in its last
/// token. A batch has the chosen ones first.
class PreferenceExamples final : public ExampleStore {
 public:
  PreferenceExamples(DataFiles files, const Checkpoint& base, const DecoderConfig& model, const DataOptions& options)
      : ExampleStore(files, model, options, {.packs = false, .unread_tokens = 2, .sides = {"chosen", "rejected"}}) {
    model.require_next_token("Learning from preferences");
    if (!options.max_len && options.seq_len) max_len = seq_len;
    files.may_hold_preferences = true;
    ExampleReader reader(files, base, model.vocab_size, {.for_training = true});
    while (const auto chosen = reader.next()) {
      if (!chosen->is_preference) {
        fail(ErrorKind::usage, reader.place(chosen->line),
             R"( has no "chosen" and "rejected" answers, and preferences train alone.)");
      }
      const auto rejected = reader.next().value();
      if (std::max(std::ssize(chosen->ids), std::ssize(rejected.ids)) > max_len) note_truncated(reader, chosen->line);
      std::vector<StoredToken> tokens;
      if (append_side(tokens, *chosen) && append_side(tokens, rejected)) {
        keep(tokens, reader, chosen->line);
      } else {
        note_skipped(reader, chosen->line);
      }
      if (options.on_progress) options.on_progress(reader.progress());
    }
    finish(files, options);
  }

  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t /*epoch*/) const override {
    std::vector<std::vector<std::int64_t>> inputs(2 * sequences.size());
    std::array<std::vector<std::int64_t>, 2> labels;
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      const auto tokens = tokens_of(sequences[i]);
      for (std::size_t place = 0, side = 0; side < 2; side += tokens[place++].part) {
        if (tokens[place].part != 0) continue;
        inputs[side * sequences.size() + i].push_back(tokens[place].id);
        labels[side].push_back(is_scored(tokens[place + 1]) ? std::int64_t{tokens[place + 1].id} : kNoLabel);
      }
    }
    return {.tokens = PackedTokens::pack(inputs),
            .labels = at::cat({at::tensor(labels[0]), at::tensor(labels[1])}),
            .pairs = std::ssize(sequences)};
  }

  void require_fit(const Decoder& model, const AdapterChoice& adapter, std::int64_t /*batch_size*/) const override {
    if (model.schedule({adapter}))
      fail(ErrorKind::unsupported, "Preferences compare a model with its base, which has no LLoPA. Use one without.");
  }

 private:
  /// What a template writes after the last reply counts too, as in TRL. Returns false if nothing that counts fits.
  bool append_side(std::vector<StoredToken>& tokens, const Example& side) const {
    const auto& scored = side.scored;
    const auto kept = std::min(std::ssize(side.ids), max_len);
    if (std::find(scored.begin(), scored.end(), true) - scored.begin() >= kept) return false;
    const auto reply_end = scored.rend() - std::find(scored.rbegin(), scored.rend(), true);
    for (std::int64_t i = 0; i < kept; ++i)
      tokens.push_back({static_cast<std::uint32_t>(side.ids[i]), scored[i] || i >= reply_end ? 1U : 0U, 0});
    tokens.back().part = 1;
    return true;
  }
};

/// For each record, by how many nats the chosen answer is likelier than the rejected one. F64 [pairs].
at::Tensor leads(const Pass& pass) {
  const auto& batch = pass.batch();
  const auto losses = cross_entropy(pass, Reduction::per_token).to(at::kDouble);
  const auto documents = detail::upload(at::repeat_interleave(at::tensor(batch.tokens.lengths)), losses.device());
  const auto sums = losses.new_zeros({2 * batch.pairs}).index_add(0, documents, losses);
  return sums.slice(0, batch.pairs) - sums.slice(0, 0, batch.pairs);
}

at::Tensor leads_without_adapter(const Pass& pass) {
  const at::NoGradGuard no_grad;
  return leads(pass.without_adapter());
}

at::Tensor summed_dpo_loss(const at::Tensor& gains, double beta) { return -at::log_sigmoid(beta * gains).sum(); }

double checked_beta(std::optional<double> given) {
  const double beta = given.value_or(kDefaultBeta);
  if (!(beta > 0) || std::isinf(beta)) fail(ErrorKind::usage, "`beta` must be a number above 0, not ", beta, ".");
  return beta;
}

/// DPO: a decoder learns to give the chosen answer a larger lead than it has without its adapter.
struct PreferenceTask final : TaskOn<PreferenceExamples> {
  using TaskOn::TaskOn;

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override {
    take_only(options, {"beta", "engram.layers", "keep", "retain"});
    options.beta = checked_beta(options.beta);
    options.scores_new_tokens = false;
    return options;
  }

  [[nodiscard]] TrainerOptions schedule(const TrainingRun& run) const override {
    auto options = Task::schedule(run);
    options.learning_rate = options.learning_rate.value_or(kPreferenceRate);
    return options;
  }

  [[nodiscard]] LossTerm loss(const TrainingRun& run) const override {
    const auto sum = [beta = checked_beta(run.options.beta)](const Pass& pass) {
      return summed_dpo_loss(leads(pass) - leads_without_adapter(pass), beta);
    };
    return {.name = "dpo", .sum = sum, .count = pair_count};
  }

  [[nodiscard]] Objective objective(const TrainingRun& run) const override {
    auto made = Task::objective(run);
    made.data.settings["beta"] = checked_beta(run.options.beta);
    return made;
  }

  [[nodiscard]] PassSize pass_size(const TrainingRun& run) const override {
    return {run.options.trainer.pass_sequences() * run.data.store().lengths.rbegin()->first,
            "Lower `batch_size`, and raise `grad_accum` to keep the same update; or lower `max_len`, or add "
            "`checkpoint_activations`."};
  }

  [[nodiscard]] TaskScores score(const OpenModel& open, const DataFiles& files,
                                 const EvaluateOptions& options) const override {
    refuse_generate(options);
    const double beta = checked_beta(options.beta);
    const auto data = read(files, open.checkpoint, open.model->config(), {.seq_len = options.seq_len});
    data.require_fit(*open.model, options.adapter);
    const auto how = open.model->pinned({options.adapter});
    const bool has_adapter = how.adapter.hooks().value_or(nullptr) != nullptr;
    const at::NoGradGuard no_grad;
    const Stopwatch clock;
    Evaluation so_far;  // Its `tokens` count records, so that its loss is theirs.
    double likelier = 0;
    double gained = 0;
    for (std::int64_t record = 0; record < data.size(); ++record) {
      const Pass pass(open.model, data.batch(std::span(&record, 1)), how);
      const auto lead = leads(pass);
      const auto gain = lead - (has_adapter ? leads_without_adapter(pass) : lead);
      so_far.nats += summed_dpo_loss(gain, beta).item<double>();
      if (!std::isfinite(so_far.nats))
        fail(ErrorKind::damaged, "The model's logits are not finite. 'tokengraft doctor MODEL' looks for the cause.");
      ++so_far.tokens;
      likelier += lead.item<double>() > 0 ? 1 : 0;
      gained += gain.item<double>() > 0 ? 1 : 0;
      if (options.on_progress)
        options.on_progress(static_cast<double>(so_far.tokens) / static_cast<double>(data.size()), so_far);
    }
    const auto records = static_cast<double>(data.size());
    return {{{"preference_accuracy", (has_adapter ? gained : likelier) / records},
             {"chosen_likelier", likelier / records},
             {"loss", so_far.loss()},
             {"preferences", data.size()},
             {"tokens", data.counts().labels},
             {"seconds", clock.seconds()}},
            concat("The chosen answer is the likelier one in ", as_percent(likelier / records), " of ", data.size(),
                   " records.\n",
                   has_adapter ? concat("The adapter favours it in ", as_percent(gained / records), ", with a loss of ",
                                        as_figure(so_far.loss()), ".\n")
                               : "")};
  }

  [[nodiscard]] Json held_out_scores(const TrainingRun& run, const HeldOutPass& held_out) const override {
    double gained = 0;
    auto term = loss(run);
    term.sum = [&, beta = checked_beta(run.options.beta)](const Pass& pass) {
      const auto gains = leads(pass) - leads_without_adapter(pass);
      gained += gains.gt(0).sum().item<double>();
      return summed_dpo_loss(gains, beta);
    };
    const double mean = held_out.mean_of(term);
    gained = Collectives{run.options.trainer.group, run.model->device()}.sums({gained}).front();
    return {{"loss", mean}, {"preference_accuracy", gained / static_cast<double>(held_out.data.size())}};
  }
};

}  // namespace

std::unique_ptr<Task> preference_task() { return std::make_unique<PreferenceTask>("preferences"); }

}  // namespace tokengraft
