#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "objectives/copy_drills.h"
#include "tasks/task.h"

namespace tokengraft {
namespace {

/// Texts in windows, and whole chats. The model does not run on an example's last token.
class NextTokenExamples final : public ExampleStore {
 public:
  NextTokenExamples(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                    const DataOptions& options)
      : ExampleStore(files, model, options, {.unread_tokens = 1}) {
    ExampleReader reader(files, base, model.vocab_size, {.for_training = true});
    std::vector<StoredToken> held;
    bool has_given = false;
    while (const auto example = reader.next()) {
      for (std::size_t i = 0; i < example->ids.size(); ++i)
        held.push_back({static_cast<std::uint32_t>(example->ids[i]), example->scored[i] ? 1U : 0U,
                        static_cast<std::uint32_t>(example->part(i))});
      if (first_without_turns_.empty() && example->lacks_turns()) first_without_turns_ = reader.place(example->line);
      const bool is_text = example->turns.empty() && !example->is_masked;
      has_given = is_text ? add_windows(held, *example, has_given, reader) : add_whole(held, reader, example->line);
      if (options.on_progress) options.on_progress(reader.progress());
      if (example->is_partial) continue;
      if (!std::exchange(has_given, false)) note_skipped(reader, example->line);
      held.clear();
    }
    finish(files, options);
  }

  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t /*epoch*/) const override {
    std::vector<std::vector<std::int64_t>> inputs;
    std::vector<std::int64_t> labels;
    std::vector<TokenPart> parts;
    for (const auto sequence : sequences) {
      for (auto i = ends[sequence]; i < ends[sequence + 1]; ++i) {
        const auto tokens = tokens_of(i);
        auto& input = inputs.emplace_back();
        for (std::size_t next = 1; next < tokens.size(); ++next) {
          input.push_back(tokens[next - 1].id);
          parts.push_back(static_cast<TokenPart>(tokens[next - 1].part));
          labels.push_back(is_scored(tokens[next]) ? std::int64_t{tokens[next].id} : kNoLabel);
        }
      }
    }
    Batch made{PackedTokens::pack(inputs), at::tensor(labels)};
    made.tokens.parts = std::move(parts);
    return made;
  }

  void require_fit(const Decoder& model, const AdapterChoice& adapter, std::int64_t /*batch_size*/) const override {
    if (model.schedule({adapter}) && !first_without_turns_.empty()) fail_without_turns(first_without_turns_);
  }

 private:
  /// Tokens after the last label could teach nothing, and are left out. Returns false if there is no label.
  bool add(Tokens example, bool overlaps, const ExampleReader& reader, std::int64_t line) {
    while (example.size() > 1 && !is_scored(example.back())) example = example.first(example.size() - 1);
    if (example.size() > 1) keep(example, reader, line, overlaps);
    return example.size() > 1;
  }

  /// An answer needs its prompt, so such an example is not cut into windows. A long one gets a sequence to itself.
  bool add_whole(Tokens example, const ExampleReader& reader, std::int64_t line) {
    const auto kept = std::min(std::ssize(example), max_len);
    if (std::ranges::any_of(example.subspan(kept), is_scored)) note_truncated(reader, line);
    return add(example.first(kept), false, reader, line);
  }

  /// Takes the full windows from a text, and the rest too if it has ended. Each window starts with the last token of
  /// the one before, so all are scored. Returns whether the text has given any.
  bool add_windows(std::vector<StoredToken>& text, const Example& piece, bool has_given, const ExampleReader& reader) {
    std::int64_t begin = 0;
    for (; std::ssize(text) - begin > seq_len; begin += seq_len)
      has_given = add(std::span(text).subspan(begin, seq_len + 1), has_given, reader, piece.line) || has_given;
    text.erase(text.begin(), text.begin() + begin);
    return (!piece.is_partial && add(text, has_given, reader, piece.line)) || has_given;
  }

  std::string first_without_turns_;
};

/// A decoder learns to predict texts, completions and assistants' replies.
struct NextTokenTask final : TaskOn<NextTokenExamples> {
  using TaskOn::TaskOn;

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override {
    take_only(options, {"drills", "engram.layers", "keep", "lower_k", "ngram_guide", "retain", "specials", "terms"});
    if (options.ngram_guide.value_or(false) && !options.terms.empty())
      fail(ErrorKind::usage, "`ngram_guide` and `terms` each take the place of the cross-entropy. Give one.");
    return options;
  }

  [[nodiscard]] Objective objective(const TrainingRun& run) const override {
    auto objective = Task::objective(run);
    const double drills = run.options.drills.value_or(0);
    if (drills > 0 && run.model->schedule({run.adapter}))
      fail(ErrorKind::unsupported, "`drills` need a pass over plain text, which LLoPA has not. Pass `drills=0`.");
    if (run.options.ngram_guide.value_or(false))
      objective.terms = {(drills > 0 ? ngram_guided_term_beside_drills : ngram_guided_term)(run.data, *run.model)};
    if (drills > 0)
      objective.data =
          with_copy_drills(run.data, {drills, run.model->config().context, run.new_ids, run.options.trainer.seed});
    return objective;
  }

  [[nodiscard]] Json held_out_scores(const TrainingRun& run, const HeldOutPass& held_out) const override {
    return held_out.prediction_scores(run.options.trainer.group, run.model->device());
  }

  [[nodiscard]] bool has_replies() const override { return true; }
};

}  // namespace

std::unique_ptr<Task> next_token_task() { return std::make_unique<NextTokenTask>("next_token"); }

}  // namespace tokengraft
