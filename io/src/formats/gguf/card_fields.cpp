#include "formats/gguf/card_fields.h"

#include "tokengraft/io/model_card.h"

namespace tokengraft {

void set_card_fields(GgufFile& file, const Checkpoint& checkpoint) {
  auto card = ModelCard::inherited(checkpoint);
  if (!card) return;
  const auto set = [&](const std::string& key, const std::string& value) {
    if (!value.empty()) file.set("general." + key, value);
  };
  const auto joined = [](const std::vector<std::string>& parts, const char* separator) {
    std::string text;
    for (const auto& part : parts) text += (text.empty() ? "" : separator) + part;
    return text;
  };
  set("license", joined(card->licenses, ","));
  set("license.name", card->license_name);
  set("license.link", card->license_link);

  const auto& base = card->base_model;
  const auto slash = base.find('/');
  file.set_size("general.base_model.count", 1);
  set("base_model.0.name", base.substr(slash + 1));
  if (slash != std::string::npos) {
    set("base_model.0.organization", base.substr(0, slash));
    set("base_model.0.repo_url", "https://huggingface.co/" + base);
  }
  card->steps.emplace_back("Converted it to GGUF.");
  set("description", "Derived from " + base + " with tokengraft. " + joined(card->steps, " "));
}

}  // namespace tokengraft
