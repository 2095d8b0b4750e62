#pragma once

#include <deque>

#include "tokengraft/core/generation.h"
#include "tokengraft/train/examples.h"
#include "tokengraft/train/open_model.h"

namespace tokengraft {

/// A stretch of a record that training would have the model write.
struct Reply {
  Prompt prompt;                    ///< All that precedes it.
  std::vector<std::int64_t> ids;    ///< Without `end`.
  std::optional<std::int64_t> end;  ///< The token that closes it, if it has one.
  std::int64_t line = 0;
};

/// Streams the replies of chats, completions and ids with a mask.
class ReplyReader {
 public:
  ReplyReader(const OpenModel& model, const AdapterChoice& adapter, const DataFiles& data,
              std::optional<Tokenizer> tokenizer, std::vector<std::int64_t> end_ids);

  std::optional<Reply> next();

  [[nodiscard]] double progress() const { return examples_.progress(); }

  [[nodiscard]] bool has_long_replies() const { return long_replies_.count > 0; }

  /// In the reply that `next` gave last.
  void note_malformed_call() { skip(malformed_calls_); }

  /// Of those, and of the texts and the replies past the context that `next` has passed over. Once for the same data.
  void warn_of_skipped() const;

 private:
  struct Skipped {
    std::int64_t count = 0;
    std::string first;
  };

  void find_replies();
  [[nodiscard]] Reply reply_at(ChatRange range) const;
  void skip(Skipped& kind);

  ExampleReader examples_;
  GivenNotes notes_;
  std::optional<Tokenizer> tokenizer_;
  std::vector<std::int64_t> end_ids_;
  std::int64_t context_;
  bool needs_parts_;
  Example example_;
  std::deque<ChatRange> ranges_;  ///< Of its replies that are yet to be given.
  Skipped texts_;
  Skipped long_replies_;
  Skipped malformed_calls_;
};

}  // namespace tokengraft
