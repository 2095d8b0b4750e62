#include <algorithm>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "architectures/model_config.h"

namespace tokengraft {

void stop_at_turn_end(Checkpoint& checkpoint, const TokenizerSpec& spec) {
  constexpr const char* kFile = "generation_config.json";
  constexpr const char* kKey = "eos_token_id";
  if (chat_template_sources(checkpoint).empty()) return;
  const Tokenizer tokenizer(spec);
  const auto end = turn_end_id(checkpoint, tokenizer);
  if (!end) return;
  auto generation = checkpoint.config(kFile);
  const auto config = checkpoint.config();
  // Where there is such a file, transformers takes every id from it.
  for (const char* key : {"bos_token_id", kKey, "pad_token_id", "decoder_start_token_id"}) {
    if (!checkpoint.files.contains(kFile) && !text_setting(config, key).is_null())
      generation[key] = text_setting(config, key);
  }
  auto ids = OrderedJson::array({*end});
  for (const auto& id : generation.value(kKey, text_setting(config, kKey))) {
    if (id == *end) return;
    ids.push_back(id);
  }
  generation[kKey] = ids.size() > 1 ? ids : ids[0];
  checkpoint.set_config(generation, kFile);
  notify(concat("Generation now also stops at ", in_quotes(tokenizer.token_of(*end).value_or("")),
                ", which ends a turn of the chat template."));
}

}  // namespace tokengraft
