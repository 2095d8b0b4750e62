#include "run/saved_run.h"

#include <algorithm>

#include "tokengraft/core/error.h"

#include "loop/collectives.h"
#include "loop/state_format.h"

namespace tokengraft {
namespace {

constexpr const char* kName = "The saved training state";
constexpr const char* kOriginEntry = "origin";

/// Nothing for a key that is absent or null.
std::optional<double> number_of(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return std::nullopt;
  if (!object[key].is_number()) fail(ErrorKind::damaged, kName, " has no number for its ", key, ".");
  return object[key].get<double>();
}

std::optional<RunOrigin> origin_of(const Safetensors& state) {
  if (!state.metadata.contains(kOriginEntry)) return std::nullopt;
  try {
    const auto json = parse_json(entry_of(state, kOriginEntry), kName);
    RunOrigin origin{json.at("weights"), json.at("adds_new_rows")};
    if (json.contains("steps")) origin.steps = json["steps"].get<std::int64_t>();
    origin.from_0_2 = !json.contains("version");
    return origin;
  } catch (const Json::exception& error) {
    fail(ErrorKind::damaged, kName, " is damaged: ", printable(error.what()), ".");
  }
}

Json data_setting(const BatchSource& data) { return data.settings.at("data"); }

}  // namespace

void RunOrigin::store_in(Safetensors& state) const {
  Json json = {{"version", 2}, {"weights", weights}, {"adds_new_rows", adds_new_rows}};
  if (steps) json["steps"] = *steps;
  state.metadata[kOriginEntry] = dump_json(json);
}

SavedRun::SavedRun(Safetensors state)
    : state_(std::move(state)), settings_(settings_of(state_)), origin_(origin_of(state_)) {}

Precision SavedRun::dtype() const {
  const auto name = entry_of(state_, "dtype");
  return name == "BF16" ? at::kBFloat16 : name == "I8" ? Precision::int8() : at::kFloat;
}

bool SavedRun::has_steps_of(const TrainerOptions& options) const {
  return settings_.value("step_sequences", Json()) == options.step_sequences();
}

bool SavedRun::misread(const TrainingData& data) const {
  return is_revised(data) && settings_.value("data", Json()) != data_setting(data);
}

bool SavedRun::is_revised(const TrainingData& data) const {
  return origin_ ? origin_->from_0_2 && data.revised_again() : data.revised() || data.revised_again();
}

TrainerOptions SavedRun::filled(TrainerOptions options, const TrainingData& data) const {
  if (!options.learning_rate) options.learning_rate = number_of(settings_, "learning_rate");
  if (!options.row_learning_rate) options.row_learning_rate = number_of(settings_, "row_learning_rate");
  if (!options.head_learning_rate) options.head_learning_rate = number_of(settings_, "head_learning_rate");
  if (const auto sequences = number_of(settings_, "step_sequences"); sequences && !options.batch_size) {
    const auto passes = options.grad_accum * Collectives{options.group}.world_size();
    options.batch_size = std::max<std::int64_t>(1, std::llround(*sequences) / passes);
  }
  options.validate();
  if (options.steps || options.minutes) return options;
  if (origin_ && !options.epochs) options.steps = origin_->steps;
  // An epoch of the right reading may end before the step that the run has reached.
  const auto losses = state_.tensors.find("losses");
  if (misread(data) && losses != state_.tensors.end() && options.run_steps(data.size()) <= losses->second.numel()) {
    options.epochs.reset();
    options.steps = std::atoll(entry_of(state_, "planned_steps").c_str());
  }
  return options;
}

void SavedRun::restore(Trainer& trainer, const Adapter& adapter, const TrainingData& data,
                       const std::optional<TrainingData>& kept, std::uint32_t weights) const {
  if (origin_ && origin_->weights != weights) {
    fail(ErrorKind::mismatch, "The saved run differs from this one in its model's weights. Resume with the model that ",
         "started it, or start again with `force` instead of `resume`.");
  }
  if (!is_revised(data) && !(kept && is_revised(*kept))) return trainer.restore(state_);
  auto state = upgraded(state_, adapter);
  const auto saved = settings_of(state);
  auto settings = saved;
  const auto take_up = [&](const char* place, const TrainingData& read) {
    const Json::json_pointer pointer(place);
    if (is_revised(read) && settings.contains(pointer)) settings[pointer] = data_setting(read);
  };
  take_up("/data", data);
  take_up("/objectives/0/0/data", data);
  if (kept && saved.value(Json::json_pointer("/objectives/1/0/data"), Json()) != "own samples")
    take_up("/objectives/1/0/data", *kept);
  if (settings == saved) return trainer.restore(state_);
  state.metadata["settings"] = dump_json(settings);
  trainer.restore(state);
  warn(
      "The release that started this run read its data differently. It goes on with the right reading, but keeps "
      "what it learned from the other. To be rid of that, start again with `force` instead of `resume`.");
}

}  // namespace tokengraft
