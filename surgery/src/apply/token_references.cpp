#include "apply/token_references.h"

#include <set>

#include "tokengraft/core/detail/pipeline.h"

namespace tokengraft {
namespace {

/// Replaces `from` where it is a value or a key, leaving alone the words of the format itself.
void respell(OrderedJson& value, const std::string& from, const std::string& to) {
  if (value == from) value = to;
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (value.is_array() || (item.key() != "type" && item.key() != "Sequence")) respell(*item, from, to);
  }
  if (value.contains("special_tokens") && value["special_tokens"].contains(from)) {
    auto entry = value["special_tokens"][from];
    value["special_tokens"].erase(from);
    value["special_tokens"][to] = std::move(entry);
  }
}

/// Returns whether the template had `from` on that side of the text.
bool reframe(OrderedJson& processor, bool before_text, const std::string& from, const AddedToken& to) {
  const OrderedJson::json_pointer token_name("/SpecialToken/id");
  bool found = false;
  for (const char* form : {"single", "pair"}) {
    auto& pieces = processor[form];
    for (std::size_t i = 0; pieces.is_array() && i < pieces.size(); ++i) {
      const auto neighbour = before_text ? i + 1 : i - 1;
      if (neighbour >= pieces.size() || !pieces[i].contains(token_name) || pieces[i][token_name] != from) continue;
      // A pair has two end tokens in a row between its texts.
      const bool follows_own =
          !before_text && pieces[neighbour].contains(token_name) && pieces[neighbour][token_name] == to.content &&
          processor["single"].front().contains(token_name) && processor["single"].front()[token_name] != from;
      if (!pieces[neighbour].contains("Sequence") && !follows_own) continue;

      pieces[i][token_name] = to.content;
      found = true;
    }
  }
  if (found) processor["special_tokens"][to.content] = {{"id", to.content}, {"ids", {to.id}}, {"tokens", {to.content}}};
  return found;
}

void visit_ids(OrderedJson& value, bool holds_ids, const std::function<void(OrderedJson&)>& visit) {
  static const std::set<std::string> keys = {"ids", "sep", "cls", "pad_id", "unk_id"};
  if (holds_ids && value.is_number_integer() && value >= 0) visit(value);
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item)
    visit_ids(*item, value.is_array() ? holds_ids : keys.contains(item.key()), visit);
}

}  // namespace

void for_each_referenced_id(OrderedJson& pipeline, const std::function<void(OrderedJson&)>& visit) {
  visit_ids(pipeline, false, visit);
}

void point_role_at(TokenizerSpec& spec, const std::string& role, const std::string& from, const AddedToken& to) {
  if (role == "pad") {
    if (!spec.pipeline["padding"].is_object()) return;
    spec.pipeline["padding"]["pad_id"] = to.id;
    spec.pipeline["padding"]["pad_token"] = to.content;
    return;
  }
  auto steps = steps_of(spec, "post_processor");
  bool changed = false;
  for (auto& step : steps) {
    changed |= step["type"] == "TemplateProcessing" && reframe(step, role == "bos", from, to);
    const char* key = role == "bos" ? "cls" : "sep";  // Of BertProcessing and RobertaProcessing.
    if (!step.contains(key) || !step[key].is_array() || step[key].empty() || step[key][0] != from) continue;
    step[key] = OrderedJson::array({to.content, to.id});
    changed = true;
  }
  if (changed) set_steps(spec, "post_processor", steps);
}

void respell_references(TokenizerSpec& spec, const std::string& from, const std::string& to) {
  for (const char* part : {"post_processor", "padding"}) respell(spec.pipeline[part], from, to);
  if (auto& model = spec.pipeline["model"]; model.contains("unk_token")) respell(model["unk_token"], from, to);
}

}  // namespace tokengraft
