#include "edit_flags.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/io/gguf_rewrite.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/surgery/extend.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/train/distill.h"

#include "progress_bar.h"

namespace tokengraft::cli {
namespace {

constexpr std::size_t kShown = 20;

/// Evenly spread, as the first tokens that are learned are mostly single letters.
std::string sample_of_texts(const VocabEdit::TokenIds& added, const std::vector<std::string>& texts) {
  const auto shown = std::min(kShown, added.size());
  std::string lines;
  for (std::size_t i = 0; i < shown; ++i) {
    const auto place = i * added.size() / shown;
    lines += concat(added[place].second, '\t', in_quotes(texts[place]), '\n');
  }
  return added.size() > shown ? concat(lines, "and ", added.size() - shown, " more between and after these\n") : lines;
}

}  // namespace

void EditFlags::declare_output(Flags& flags) {
  output.declare(flags, "The model folder to write, or OUT.gguf for a GGUF file", !previews_tokens);
  tables.declare(flags);
  flags.add("--link", &link, "Hard-link unchanged shards instead of copying them");
  flags.add("--dry-run", &dry_run, "Check and report the edit, and write nothing");
}

void EditFlags::declare(Flags& flags) {
  declare_output(flags);
  flags.add("--init", &init.method,
            "How new rows start: auto, blend, mvn, mean, zeros or copy:TOKEN; for tokens also pieces, omp, linear or "
            "distill");
  flags.add("--epsilon", &init.epsilon, "Scales the covariance of mvn");
  flags.add("--seed", &init.seed, "Seeds the draw");
}

void EditFlags::declare_for_tokens(Flags& flags) {
  declare(flags);
  const auto lacks = [&](const char* name) { return std::ranges::count(flags.all, name, &Flags::Flag::name) == 0; };
  if (lacks("--donor")) flags.add("--donor", &donor, "For omp and linear: a model that has the new tokens");
  flags.add("--k", &init.k, "For omp: the most old rows in a new one");
  if (lacks("--corpus")) corpus_data.declare(flags, "--corpus", "For distill, what holds the new tokens", false);
  flags.add("--snippets", &snippets,
            concat("For distill: the most snippets to train on (default ", DistillOptions{}.snippets, ")"));
  flags.add("--device", &device, "For distill: cpu, cuda, cuda:1 and so on, or auto");
}

void EditFlags::declare_cost(Flags& flags) {
  measures_cost = true;
  flags.add("--eval-data", &eval_data,
            concat("Text to compare an embedding model's old and new vectors on",
                   previews_tokens ? ", and for the saving in a dry run" : "", " (default: some of the corpus)"));
}

Checkpoint EditFlags::open(const ModelFlags& model) {
  auto base = model.open();
  const auto files = corpus_data.files();
  base.other_sources.insert(base.other_sources.end(), files.paths.begin(), files.paths.end());
  if (!donor.empty()) {
    init.donor = Checkpoint::open(donor, {.weights = init.reads_donor()});
    base.other_sources.push_back(init.donor->path);
  }
  if (eval_data) base.other_sources.emplace_back(*eval_data);
  if (!previews_tokens || !output.path.empty()) check_target(output.path, base, output.save_options());
  corpus = {.files = files.paths, .columns = files.columns};
  if (measures_cost && is_embedding_model(base)) corpus = corpus.rereadable();
  if (eval_data) held_out = {.files = {*eval_data}, .columns = files.columns, .must_have_columns = false};
  return base;
}

Result EditFlags::carry_out(const Checkpoint& base, const EditPlanner& plan) const {
  std::optional<ProgressBar> bar;
  DistillOptions options{
      .load = LoadOptions::on(device),
      .on_progress = [&](double fraction) { (bar ? *bar : bar.emplace("distilling")).update(fraction); },
      .dry_run = dry_run};
  options.snippets = snippets.value_or(options.snippets);
  const auto edit = plan_edit(base, corpus, init, plan, options);
  bar.reset();
  return finish(edit, apply(edit, base), cost_of(base, edit, plan));
}

std::optional<VectorAgreement> EditFlags::cost_of(const Checkpoint& base, const VocabEdit& edit,
                                                  const EditPlanner& plan) const {
  constexpr std::size_t kLines = 2000;
  if (held_out) return compare_vectors(base, apply(edit, base), sample_lines(*held_out, kLines));
  if (!measures_cost || corpus_data.paths.empty() || init.is("distill") || !is_embedding_model(base))
    return std::nullopt;
  if (const auto refusal = refusal_of([&] { return Embedder(base); })) {
    notify("What the edit does to the model's vectors was not measured. " + *refusal);
    return std::nullopt;
  }
  return edit_cost(base, corpus, std::bind_front(plan, init));
}

Result EditFlags::finish(const VocabEdit& edit, const Checkpoint& edited,
                         const std::optional<VectorAgreement>& cost) const {
  auto options = output.save_options();
  options.link = link;
  if (!dry_run) {
    save(edited, output.path, options);
  } else if (!output.path.empty()) {
    check_target(output.path, edited, options);
    if (stays_gguf(edited, output.path)) (void)rewritten_gguf(edited);  // For its refusals.
  }

  Result result{{{"old_rows", edit.old_rows},
                 {"new_rows", edit.new_rows()},
                 {"added", Json::object()},
                 {"existing", Json::object()},
                 {"dry_run", dry_run}}};
  for (const auto& [token, id] : edit.added) result.json["added"][token] = id;
  for (const auto& [token, id] : edit.existing) result.json["existing"][token] = id;

  std::ostringstream text;
  if (previews_tokens) {
    const auto texts = added_texts(edit);
    for (const auto& bytes : texts) result.json["texts"].push_back(printable(bytes));
    text << sample_of_texts(edit.added, texts);
  } else {
    for (std::size_t i = 0; i < std::min(kShown, edit.added.size()); ++i)
      text << edit.added[i].second << '\t' << printable(edit.added[i].first) << '\n';
    if (edit.added.size() > kShown) text << "and " << edit.added.size() - kShown << " more\n";
  }
  if (edit.tokenizer) {
    for (const auto& [from, to] : edit.tokenizer->renames)
      text << in_quotes(from) << " is now " << in_quotes(to) << '\n';
    for (const auto& [role, token] : edit.tokenizer->roles)
      text << "The " << role << " token is now " << in_quotes(token) << '\n';
  }
  if (const auto growth = edit.growth) {
    result.json["corpus_tokens"] = {{"before", growth->first}, {"after", growth->second}};
    text << "A sample of the corpus took " << growth->first << " tokens, and takes " << growth->second << ": "
         << std::llround(100.0 * static_cast<double>(growth->second - growth->first) /
                         static_cast<double>(std::max<std::int64_t>(1, growth->first)))
         << "% more.\n";
  }
  if (cost) {
    result.json.update(
        {{"cosine", cost->mean_cosine}, {"least_cosine", cost->least_cosine}, {"held_out_lines", cost->texts}});
    text << concat(std::fixed, std::setprecision(4), "On ", cost->texts,
                   " held-out lines, the cosine of the new vectors to the old is ", cost->mean_cosine,
                   " on average, and ", cost->least_cosine, " at least.\n");
  }
  text << (dry_run ? "Would write " : "Wrote ") << (output.path.empty() ? "a model" : printable(output.path)) << ": "
       << edit.old_rows << " rows before, " << edit.new_rows() << " now.\n";
  result.text = text.str();
  return result;
}

}  // namespace tokengraft::cli
