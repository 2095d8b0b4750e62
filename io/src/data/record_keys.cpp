#include "data/record_keys.h"

#include "data/pair_records.h"

namespace tokengraft {
namespace {

/// These bear on the loss too, whichever columns the user has chosen.
const Keys& setting_keys() {
  static const Keys keys = {"system",
                            "system_prompt",
                            "history",
                            "tools",
                            "functions",
                            "documents",
                            "chat_template_kwargs",
                            "enable_thinking",
                            "weight",
                            "loss_weight",
                            "sample_weight",
                            "label",
                            "kto_tag",
                            "labels",
                            "attention_mask",
                            "position_ids",
                            "seq_lengths",
                            "completion_mask",
                            "assistant_masks",
                            "assistant_mask",
                            "loss_mask",
                            "images",
                            "videos",
                            "audios"};
  return keys;
}

}  // namespace

const Keys& content_keys() {
  static const Keys keys = {"text",  "prompt", "completion", "messages", "conversations", "conversation", "instruction",
                            "input", "output", "input_ids",  "response", "context",       "chosen",       "rejected"};
  return keys;
}

bool is_record_key(const std::string& key) {
  return content_keys().contains(key) || setting_keys().contains(key) || is_pair_key(key);
}

}  // namespace tokengraft
