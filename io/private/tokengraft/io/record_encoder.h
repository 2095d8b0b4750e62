#pragma once

#include <optional>

#include "tokengraft/io/chat.h"
#include "tokengraft/io/prompt.h"

namespace tokengraft {

/// `encode_record` for many records. The chat template is compiled and tried out once, for the first chat.
class RecordEncoder {
 public:
  RecordEncoder(const Checkpoint& checkpoint, const Tokenizer& tokenizer)
      : checkpoint_(checkpoint), tokenizer_(tokenizer) {}

  MarkedIds encode(Document record, RecordUse use, bool with_parts);

 private:
  const Checkpoint& checkpoint_;
  const Tokenizer& tokenizer_;
  std::optional<ChatEncoder> chats_;
};

}  // namespace tokengraft
