#pragma once

#include <array>
#include <set>
#include <string>

// The keys that records of any form may have.
namespace tokengraft {

using Keys = std::set<std::string>;

inline constexpr const char* kForms =
    R"({"text"}, {"prompt", "completion"}, {"messages"}, {"conversations"}, {"instruction", "output"}, {"anchor", "positive"}, {"sentence1", "sentence2", "score"}, {"source", "translation"}, {"prompt", "chosen", "rejected"} and {"input_ids"})";

/// The key that tells each form, in the order in which they are tried.
inline constexpr std::array kFormKeys = {"chosen",       "input_ids",  "messages",   "conversations",
                                         "conversation", "completion", "output",     "text",
                                         "anchor",       "sentence1",  "translation"};

/// Text to learn or to learn from. Beside a form that has no place for it, it would be lost.
const Keys& content_keys();

/// Whether it is one of those, or bears on the loss, or belongs to a pair.
bool is_record_key(const std::string& key);

/// Whether `key` tells a form, where `has` says which keys there are.
template <class Has>
bool tells_form(const std::string& key, const Has& has) {
  if (key == "translation") return has("source");
  if (key == "chosen") return has("rejected");
  if (key == "sentence1") return has("sentence2");
  return key == "output" ? has("instruction") : key != "anchor" || has("positive");
}

}  // namespace tokengraft
