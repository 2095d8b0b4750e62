#include "tokengraft/surgery/extend.h"

#include <algorithm>
#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "edit_flags.h"
#include "model_flags.h"

namespace tokengraft::cli {
namespace {

std::string savings_table(const ExtendSavings& savings) {
  if (savings.counts.empty()) return "The corpus is too short to hold some out. To see the saving, give --eval-data.\n";
  const auto& before = savings.counts.front().held_out;
  const bool has_unknown = before.unknown > 0;
  constexpr int kColumn = 12;
  const auto row = [&](const auto& count, const auto& tokens, const auto& per_word, const auto& saved,
                       const auto& unknown) {
    const auto cell = [](const auto& value) {
      return concat(std::fixed, std::setprecision(2), std::setw(kColumn), value);
    };
    return cell(count) + cell(tokens) + cell(per_word) + cell(saved) + (has_unknown ? cell(unknown) : "") + '\n';
  };
  auto text =
      concat("On ", before.words, " held-out words:\n", row("new tokens", "tokens", "a word", "saved", "unknown"));
  for (const auto& [count, after] : savings.counts) {
    const auto saved = 100 * (before.tokens - after.tokens) / std::max<std::int64_t>(1, before.tokens);
    text += row(count, after.tokens, after.tokens_per_word(), concat(saved, '%'), after.unknown);
  }
  return text;
}

class Extend final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    edit_.corpus_data.declare(flags, "--corpus", "What to learn tokens from");
    flags.add("--count", &options_.count, "How many tokens to add");
    flags.add("--script", &options_.scripts, "Learn only tokens in this Unicode script, such as Greek; repeats");
    flags.add("--join-marks", &options_.join_marks,
              "Let tokens cross the corpus's combining marks, as Hindi's vowel signs; GGUF cannot hold the result");
    flags.add("--multiple-of", &options_.multiple_of, "Pad the table to a multiple of this");
    edit_.previews_tokens = true;
    edit_.declare_for_tokens(flags);
    edit_.declare_cost(flags);
  }

  Result run() override {
    if (edit_.output.path.empty() && !edit_.dry_run)
      fail(ErrorKind::usage, "--output is required, unless this is a --dry-run.");
    const auto base = edit_.open(model_);
    const auto vocabulary = Vocabulary::of(base, edit_.tables.hints());
    if (!edit_.dry_run) return carry_out(base, vocabulary);

    edit_.corpus = edit_.corpus.rereadable();
    if (edit_.held_out) edit_.held_out = edit_.held_out->rereadable();
    const auto held_out = edit_.held_out;
    if (!is_embedding_model(base)) edit_.held_out.reset();  // Its vectors would take long, and say little.
    auto result = carry_out(base, vocabulary);
    const auto savings = extend_savings(vocabulary, edit_.corpus, options_, held_out);
    result.json["savings"] = json_of(savings);
    result.text += savings_table(savings);
    return result;
  }

  Result carry_out(const Checkpoint& base, const Vocabulary& vocabulary) {
    return edit_.carry_out(base, [&](const InitOptions& init, const Corpus& corpus) {
      options_.init = init;
      return extend(vocabulary, corpus, options_);
    });
  }

  ModelFlags model_;
  EditFlags edit_;
  ExtendOptions options_;
};

const Registration<Extend> extend_command("extend", "Learn new tokens from a corpus and add them to a model");

}  // namespace
}  // namespace tokengraft::cli
