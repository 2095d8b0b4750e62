#include <algorithm>

#include "tokengraft/surgery/architecture.h"

#include "architectures/model_config.h"
#include "doctor/checks.h"

// The ids in config.json and generation_config.json.

namespace tokengraft {
namespace {

using Pointer = OrderedJson::json_pointer;

constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kEndKey = "eos_token_id";

/// A setting that holds ids.
struct IdSetting {
  std::string file;
  Pointer place;
  std::vector<std::int64_t> ids;  ///< Negative ones, which mean "none", are left out.

  [[nodiscard]] std::string name() const {
    auto path = place.to_string().substr(1);
    std::ranges::replace(path, '/', '.');
    return concat(printable(path), " in ", file);
  }
  [[nodiscard]] bool holds(std::int64_t id) const { return std::ranges::count(ids, id) > 0; }
};

void collect_settings(const std::string& file, const OrderedJson& config, const Pointer& place,
                      std::vector<IdSetting>& settings) {
  for (const auto& item : config.items()) {
    if (is_token_id_key(item.key())) {
      auto& ids = settings.emplace_back(IdSetting{file, place / item.key()}).ids;
      OrderedJson alone = {{item.key(), item.value()}};
      for_each_token_id(alone, [&](const std::string&, const OrderedJson& id) { ids.push_back(id); });
    } else if (item.value().is_object() && !is_other_modality(item.key())) {
      collect_settings(file, item.value(), place / item.key(), settings);
    }
  }
}

std::vector<IdSetting> id_settings(const Checkpoint& model) {
  std::vector<IdSetting> settings;
  for (const char* file : {kGenerationFile, "config.json"})
    collect_settings(file, model.config(file), Pointer(), settings);
  std::erase_if(settings, [](const IdSetting& setting) { return setting.ids.empty(); });
  return settings;
}

/// The one that generation obeys; null if there is none.
const IdSetting* stop_setting(const std::vector<IdSetting>& settings) {
  const auto found = std::ranges::min_element(settings, {}, [](const IdSetting& setting) {
    return std::tuple(setting.place.back() != kEndKey, setting.file != kGenerationFile,
                      setting.place.to_string().size());
  });
  return found != settings.end() && found->place.back() == kEndKey ? &*found : nullptr;
}

std::function<void(Checkpoint&)> set_ids(const IdSetting& setting, const std::vector<std::int64_t>& ids) {
  return [=](Checkpoint& model) {
    auto config = model.config(setting.file);
    const OrderedJson old = config[setting.place];
    config[setting.place] = ids.size() == 1 ? OrderedJson(ids.front()) : OrderedJson(ids);
    for (const char* follower : {"decoder_start_token_id", "forced_bos_token_id", "forced_eos_token_id"}) {
      const auto place = setting.place.parent_pointer() / follower;
      if (ids.size() == 1 && config.contains(place) && config[place] == old) config[place] = ids.front();
    }
    model.set_config(config, setting.file);
  };
}

/// Whether the id stands for a marker, and not for a piece of text.
bool is_marker(const Examination& exam, std::int64_t id) {
  if (!exam.has_token(id)) return false;
  const auto& token = exam.tokens[id];
  return exam.is_added(id) || (token.size() > 2 && !token.starts_with("<0x") &&
                               (token.ends_with('>') || token.ends_with(']')) && token.find_first_of("<[") == 0);
}

void check_setting(Examination& exam, const IdSetting& setting, bool stops_generation) {
  const auto& key = setting.place.back();
  // CLIP's first configs have these, and its code knows them.
  if (has_trait(exam.config, Trait::pools_there_if_end_is_2) && exam.spec != nullptr &&
      std::ranges::max(setting.ids) <= 2 && (key != kEndKey || exam.role_id("eos") == std::ssize(exam.tokens) - 1))
    return;
  const auto role = key.substr(0, key.rfind("_token_id"));
  const auto real = exam.role_id(role);
  const auto limit = std::max(exam.rows, std::ssize(exam.tokens));
  const bool in_range = !exam.input || std::ranges::max(setting.ids) < limit;
  std::vector<std::int64_t> markers;
  std::ranges::copy_if(setting.ids, std::back_inserter(markers), [&](std::int64_t id) { return is_marker(exam, id); });

  Finding finding{.code = "stale-special-id", .ids = setting.ids};
  if (!in_range) {
    finding.code = "special-id-out-of-range";
    finding.message =
        concat(setting.name(), " holds ", std::ranges::max(setting.ids), ", but the model has ", limit, " ids.");
  } else if (real && !setting.holds(*real) && (markers.empty() || !stops_generation)) {
    // Another marker may be a choice, and many published models pad with id 0, whatever it spells.
    if (!markers.empty() || (role == "pad" && setting.holds(0))) finding.severity = Severity::warning;
    finding.message = concat(setting.name(), " is ", exam.name(setting.ids), ", but the tokenizer's ", role,
                             " token is ", exam.name({*real}), ".");
  } else if (exam.spec != nullptr && markers.empty() && (role == "decoder_start" || role.starts_with("forced_"))) {
    finding.severity = Severity::warning;
    finding.message = concat(setting.name(), " is ", exam.name(setting.ids), ", which is not a special token.");
  } else {
    return;
  }
  finding.remedy = real ? concat("Set it to ", *real, ".") : "Set it to the id that its token has now.";
  const bool moves_positions = role == "pad" && has_trait(exam.config, Trait::counts_positions_from_padding);
  if (real && finding.severity == Severity::error && !moves_positions) {
    std::erase(markers, *real);
    if (role != "eos") markers.clear();
    markers.insert(markers.begin(), *real);
    finding.fix = set_ids(setting, markers);
  }
  exam.add(std::move(finding));
}

}  // namespace

void check_special_ids(Examination& exam) {
  const auto settings = id_settings(exam.model);
  for (const auto& setting : settings) check_setting(exam, setting, &setting == stop_setting(settings));
}

void check_end_token(Examination& exam) {
  const auto settings = id_settings(exam.model);
  const auto* stop = stop_setting(settings);
  const auto* chat = exam.chat();
  const auto turn_end = chat != nullptr ? chat->turn_end : std::nullopt;
  const auto end = turn_end ? turn_end : exam.role_id("eos");
  if (turn_end && turn_end == exam.role_id("pad")) {
    exam.add({"pad-is-end-token",
              Severity::warning,
              concat(exam.name({*end}),
                     " both pads and ends a turn. A trainer that masks padding by id never teaches "
                     "the model to stop."),
              "'tokengraft train' is not affected. For other trainers, add a token with 'add-tokens --role pad=TOKEN'.",
              {*end}});
  }
  if (stop == nullptr || !end || stop->holds(*end)) return;
  // A list with no marker at all is stale, which check_special_ids reports.
  if (!turn_end && std::ranges::none_of(stop->ids, [&](std::int64_t id) { return is_marker(exam, id); })) return;
  auto ids = stop->ids;
  ids.insert(ids.begin(), *end);
  exam.add({"end-token-ignored",
            exam.options.quick ? Severity::warning : Severity::error,
            concat(turn_end ? "The chat template ends a reply with " : "The tokenizer ends a text with ",
                   exam.name({*end}), ", but ", stop->name(), " stops generation only at ", exam.name(stop->ids), "."),
            concat("Add ", *end, " to that setting."),
            {*end},
            set_ids(*stop, ids)});
}

}  // namespace tokengraft
