#pragma once

#include <map>
#include <string>

namespace tokengraft {

struct Checkpoint;

struct ChatTemplateSource {
  std::string text;
  std::string origin;  ///< Where it is stored, for messages.
};

/// A model's chat templates by name, of which "default" is the usual one: those in files of their own, else those in
/// the tokenizer's config.
std::map<std::string, ChatTemplateSource> chat_template_sources(const Checkpoint& checkpoint);

}  // namespace tokengraft
