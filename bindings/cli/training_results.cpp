#include "training_results.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "tokengraft/core/error.h"

namespace tokengraft::cli {
namespace {

/// More new tokens than this get a summary.
constexpr std::size_t kListedTokens = 12;

std::string share_of(const NewTokenScore& score) {
  return concat(score.predicted, " of ", score.due, " times (", 100 * score.predicted / score.due, "%)");
}

std::string text_of(const std::vector<NewTokenScore>& scores) {
  NewTokenScore all;
  std::int64_t judged = 0;
  std::int64_t missed = 0;
  for (const auto& score : scores) {
    all.due += score.due;
    all.predicted += score.predicted;
    judged += score.due > 0 ? 1 : 0;
    missed += score.due > 0 && score.predicted == 0 ? 1 : 0;
  }
  if (scores.empty()) return "";
  std::string text = "Where a new token is due in a sample of the data, the model predicts it:\n";
  if (scores.size() <= kListedTokens) {
    for (const auto& score : scores)
      text += concat("  ", in_quotes(score.token), ": ", score.due > 0 ? share_of(score) : "it is never due", '\n');
  } else if (judged == 0) {
    text += concat("  none of the data's ", scores.size(), " new tokens is ever due\n");
  } else {
    text += concat("  ", share_of(all), ", over ", judged, " of the data's ", scores.size(),
                   " new tokens. Never predicted: ", missed, ". --json has each.\n");
  }
  if (missed > 0)
    text += "If it should write one that it never predicts, give it more --steps or a higher --rows-lr.\n";
  return text;
}

/// Fingerprints tell a reader nothing, and are left to --json.
std::string text_of_plan(const Json& plan) {
  std::string text = "\nThe plan:\n";
  for (const auto& item : plan.items()) {
    const auto& key = item.key();
    if (key == "data" || key == "model" || key == "model_checksum" || key == "teacher") continue;
    auto value = item.value().is_string() ? item.value().get<std::string>() : item.value().dump();
    if (key.ends_with("rows") || key == "lora.targets" || key == "lora.patterns" || key == "modules")
      value = value.substr(0, value.rfind(' '));
    text += concat("  ", std::left, std::setw(22), key, printable(value), '\n');
  }
  return text + '\n';
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

std::string text_of_held_out(const TrainResult& result) {
  if (!result.eval_loss) return "";
  const auto row = [](const std::string& name, std::optional<double> before, double after) {
    return concat(std::fixed, std::setprecision(4), "  ", in_words(name), ' ',
                  before ? concat(std::fixed, std::setprecision(4), *before, " to ") : "", after, '\n');
  };
  auto text = concat(result.out_of_patience ? "The held-out loss no longer fell, so the run ended there.\n" : "",
                     "On the held-out data, ", result.first_eval_loss ? "from step 0 to" : "at", " step ",
                     result.written_step, ", which is the ", result.best_step == result.written_step ? "best" : "last",
                     " and was written:\n", row("loss", result.first_eval_loss, *result.eval_loss));
  const auto& first = result.first_eval_scores;
  for (const auto& [name, after] : result.eval_scores)
    text += row(name, first.contains(name) ? std::optional(first.at(name)) : std::nullopt, after);
  return text + (result.got_worse() ? "That is no better than before training.\n" : "");
}

}  // namespace

std::string in_words(std::string score) {
  std::ranges::replace(score, '_', ' ');
  return printable(score);
}

Json json_of(const TrainResult& result) {
  const auto& run = result.summary;
  Json json = {{"steps", run.steps},
               {"first_loss", run.first_loss},
               {"last_loss", run.last_loss},
               {"tokens_per_second", run.tokens_per_second()},
               {"tokens", run.tokens},
               {"seconds", run.seconds},
               {"eval_loss", or_null(result.eval_loss)},
               {"first_eval_loss", or_null(result.first_eval_loss)},
               {"eval_scores", result.eval_scores},
               {"first_eval_scores", result.first_eval_scores},
               {"best_step", or_null(result.best_step)},
               {"written_step", result.written_step},
               {"worse", result.got_worse()},
               {"out_of_patience", result.out_of_patience},
               {"report", result.report_file.empty() ? Json() : Json(printable(result.report_file.string()))},
               {"examples", result.data.examples},
               {"truncated", result.data.truncated},
               {"skipped", result.data.skipped},
               {"dtype", result.plan["dtype"]},
               {"batch_size", result.plan["batch_size"]},
               {"rows_lr", result.plan["row_learning_rate"]},
               {"plan", result.plan},
               {"stopped", result.stopped},
               {"new_tokens", Json::object()}};
  for (const auto& score : result.new_tokens)
    json["new_tokens"][score.token] = {{"due", score.due}, {"predicted", score.predicted}};
  return json;
}

std::string text_of(const TrainResult& result) {
  const auto& run = result.summary;
  return concat(std::fixed, std::setprecision(3), "Loss ", run.first_loss, " to ", run.last_loss, " by step ",
                run.steps, ", at ", std::setprecision(0), run.tokens_per_second(), " tokens a second.\n",
                text_of_held_out(result), text_of(result.new_tokens));
}

Json json_of(const TrainingPreview& preview) {
  Json json = {{"examples", preview.data.examples},
               {"tokens", preview.data.tokens},
               {"scored", preview.data.labels},
               {"truncated", preview.data.truncated},
               {"skipped", preview.data.skipped},
               {"lengths", {{"shortest", preview.shortest}, {"median", preview.median}, {"longest", preview.longest}}},
               {"steps", preview.plan.value("steps", Json())},
               {"steps_done", preview.steps_done},
               {"plan", preview.plan},
               {"trained_values", preview.trained_values},
               {"peak_bytes", preview.peak_bytes},
               {"first_examples", Json::array()},
               {"new_tokens", Json::object()}};
  for (const auto& [place, text] : preview.examples)
    json["first_examples"].push_back({{"place", place}, {"text", text}});
  for (const auto& [token, count] : preview.new_tokens) json["new_tokens"][token] = count;
  return json;
}

std::string text_of(const TrainingPreview& preview) {
  const bool marks =
      std::ranges::any_of(preview.examples, [](const auto& one) { return one.second.find("⟦") != std::string::npos; });
  auto text = concat("The first examples", marks ? ", with ⟦ and ⟧ around what is scored" : "", ":\n");
  for (const auto& [place, example] : preview.examples) {
    text += concat('\n', place, '\n');
    std::istringstream lines(example);
    for (std::string line; std::getline(lines, line);) text += concat("  ", printable(line), '\n');
  }
  const auto& data = preview.data;
  text += concat('\n', data.examples, " examples of ", preview.shortest, " to ", preview.longest, " tokens (median ",
                 preview.median, "): ", data.tokens, " tokens an epoch, of which ", data.labels, " are scored.\n");
  if (data.examples == 0) text = "There is no data: the teacher writes its samples during the run.\n";
  const auto& tokens = preview.new_tokens;
  if (tokens.size() > kListedTokens) {
    const auto absent = std::ranges::count(tokens, 0, &std::pair<std::string, std::int64_t>::second);
    const auto most = std::ranges::max(tokens, {}, &std::pair<std::string, std::int64_t>::second);
    text += concat("The data holds ", std::ssize(tokens) - absent, " of the ", tokens.size(), " new tokens, ",
                   in_quotes(most.first), " most often, ", most.second, " times. --json has each.\n");
  } else {
    for (const auto& [token, count] : tokens)
      text += concat("The new token ", in_quotes(token), " occurs ", count, " times.\n");
  }
  text += text_of_plan(preview.plan);
  if (preview.steps_done > 0) text += concat("The saved run would go on after step ", preview.steps_done, ".\n");
  if (preview.trained_values == 0) {
    return text +
           "Nothing was written. The run itself would be refused, as nothing is named to train: add --rows new, "
           "--lora-rank R or both.\n";
  }
  return concat(text,
                preview.plan.contains("steps") ? concat("Training ", preview.trained_values, " values for ",
                                                        preview.plan["steps"].dump(), " steps")
                                               : concat("Training ", preview.trained_values, " values"),
                " would take about ", preview.peak_bytes >> 20, " MiB of memory. Nothing was written.\n");
}

Json json_of(const AdaptResult& result) {
  const auto& run = result.training.summary;
  Json json = {{"old_rows", result.old_rows},
               {"new_rows", result.new_rows},
               {"added", Json::object()},
               {"held_out_bytes", result.held_out_bytes},
               {"before", Json(result.before)},
               {"untrained", Json(result.untrained)},
               {"after", result.after ? Json(*result.after) : Json()},
               {"worse", result.got_worse()},
               {"caveat", result.after ? Json(result.caveat()) : Json()},
               {"steps", run.steps},
               {"first_loss", run.first_loss},
               {"last_loss", run.last_loss},
               {"tokens_per_second", run.tokens_per_second()},
               {"dtype", result.training.plan["dtype"]},
               {"stored_dtype", result.after ? Json(result.merging.stored_type) : Json()},
               {"plan", result.training.plan},
               {"stopped", result.training.stopped},
               {"report", result.after ? Json(printable(result.report_file.string())) : Json()},
               {"findings", json_of(result.findings)}};
  for (const auto& [token, id] : result.added) json["added"][token] = id;
  const auto figure = [&](const HeldOutScore& score) {
    return or_null(score.found ? score.found : score.cosine ? score.cosine : score.bits_per_byte);
  };
  json["others"] = Json::array();
  for (const auto& [file, before, after] : result.others) {
    json["others"].push_back({{"file", file.empty() ? Json() : Json(printable(file.string()))},
                              {"before", figure(before)},
                              {"after", figure(after)},
                              {"tokens_before", before.tokens},
                              {"tokens_after", after.tokens}});
    if (after.source_cosine) json["others"].back()["source_cosine"] = *after.source_cosine;
  }
  json["acceptance"] = nullptr;
  if (const auto& rate = result.acceptance) json["acceptance"] = {{"before", rate->before}, {"after", rate->after}};
  json["kept"] = json["copying"] = json["answers"] = json["writing_speedup"] = nullptr;
  if (!result.effects) return json;
  json["copying"] = {{"before", or_null(result.effects->copying_before)},
                     {"after", or_null(result.effects->copying_after)}};
  json["kept"] = {{"before", or_null(result.effects->kept_before)}, {"after", or_null(result.effects->kept_after)}};
  json["writing_speedup"] = result.effects->writing_speedup;
  for (const auto& [prompt, before, after] : result.effects->answers)
    json["answers"].push_back({{"prompt", prompt}, {"before", before}, {"after", after}});
  return json;
}

}  // namespace tokengraft::cli
