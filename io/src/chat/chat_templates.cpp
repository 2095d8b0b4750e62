#include "tokengraft/io/chat_templates.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

using Sources = std::map<std::string, ChatTemplateSource>;

Sources sources_in_files(const Checkpoint& checkpoint) {
  Sources sources;
  for (const auto& item : checkpoint.files) {
    const std::filesystem::path file = item.first;
    const bool named = file.parent_path() == "additional_chat_templates" && file.extension() == ".jinja";
    if (named || file == "chat_template.jinja")
      sources.try_emplace(named ? file.stem().string() : "default", ChatTemplateSource{*checkpoint.text(file), file});
  }
  return sources;
}

Sources sources_in_config(const OrderedJson& config) {
  const auto entry = config.value("chat_template", OrderedJson());
  if (entry.is_null()) return {};
  const auto list = entry.is_array() ? entry : OrderedJson::array({{{"name", "default"}, {"template", entry}}});
  Sources sources;
  for (const auto& item : list) {
    const auto has_string = [&](const char* key) { return item.contains(key) && item.at(key).is_string(); };
    if (!has_string("name") || !has_string("template")) {
      fail(ErrorKind::damaged, kTokenizerConfigFile,
           R"(: "chat_template" must be a string, or a list of objects with "name" and "template" strings.)");
    }
    const auto name = item.at("name").get<std::string>();
    sources.try_emplace(name, ChatTemplateSource{item.at("template").get<std::string>(),
                                                 concat("The ", name, " chat template in ", kTokenizerConfigFile)});
  }
  return sources;
}

}  // namespace

Sources chat_template_sources(const Checkpoint& checkpoint) {
  auto sources = sources_in_files(checkpoint);
  return sources.empty() ? sources_in_config(checkpoint.config(kTokenizerConfigFile)) : sources;
}

}  // namespace tokengraft
