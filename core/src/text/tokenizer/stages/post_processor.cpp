#include "text/tokenizer/stages/post_processor.h"

#include "text/tokenizer/stages/component.h"

namespace tokengraft::tokenizing {
namespace {

struct Frame {
  std::vector<std::int32_t> before;
  std::vector<std::int32_t> after;
};

Frame from_template(const Component& component) {
  Frame frame;
  int texts = 0;
  for (const auto& item : component.children("single")) {
    if (item.has("Sequence")) {
      ++texts;
      continue;
    }
    const auto name = item.child("SpecialToken").text("id");
    const auto ids = component.child("special_tokens").child(name).numbers("ids");
    auto& side = texts == 0 ? frame.before : frame.after;
    side.insert(side.end(), ids.begin(), ids.end());
  }
  if (texts != 1) component.refuse("single", "a template that holds the text once");
  return frame;
}

Frame cls_and_sep(const Component& component) { return {component.numbers("cls"), component.numbers("sep")}; }

}  // namespace

PostProcessor::PostProcessor(const OrderedJson& pipeline) {
  static const Choices<Frame (*)(const Component&)> kKinds = {
      {"BertProcessing", cls_and_sep},
      {"ByteLevel", [](const Component&) { return Frame{}; }},
      {"RobertaProcessing", cls_and_sep},
      {"TemplateProcessing", from_template},
  };
  for (const auto& component : Component::steps(pipeline, "post_processor", "processors")) {
    const auto frame = component.choose("type", kKinds)(component);
    before.insert(before.begin(), frame.before.begin(), frame.before.end());
    after.insert(after.end(), frame.after.begin(), frame.after.end());
  }
}

}  // namespace tokengraft::tokenizing
