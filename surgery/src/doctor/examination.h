#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/surgery/doctor.h"

namespace tokengraft {

/// The added tokens in an ordinary conversation, as the chat template lays it out.
struct ChatTokens {
  std::vector<std::int64_t> read;     ///< All of them, rising.
  std::vector<std::int64_t> written;  ///< Those that the assistant must generate.
  std::optional<std::int64_t> turn_end;
  std::string text;
};

/// What the checks share of one checkpoint. A part that cannot be had is absent, and a finding says why.
class Examination {
 public:
  /// `known`, if given, is the model's tokenizer, and must outlive this.
  Examination(Checkpoint checkpoint, DoctorOptions given, const TokenizerSpec* known = nullptr);

  /// Runs `step`. What it cannot read becomes a finding that begins with `subject`.
  void attempt(const std::string& subject, const std::function<void()>& step);
  void add(Finding finding);

  /// These two are made when first wanted, and are null if they cannot be, or if the examination is quick.
  const Tokenizer* tokenizer();
  const ChatTokens* chat();

  [[nodiscard]] bool has_token(std::int64_t id) const;
  [[nodiscard]] bool is_added(std::int64_t id) const { return has_token(id) && added_[id]; }
  [[nodiscard]] std::optional<std::int64_t> find(const std::string& token) const;
  [[nodiscard]] std::optional<std::int64_t> role_id(const std::string& role) const;

  /// "'<tool>' (702), 'a' (64) and 7 more"
  [[nodiscard]] std::string name(const std::vector<std::int64_t>& ids) const;

  Checkpoint model;
  DoctorOptions options;
  OrderedJson config = OrderedJson::object();
  std::optional<Table> input;
  std::int64_t rows = 0;  ///< Of `input`.
  const TokenizerSpec* spec = nullptr;
  std::vector<std::string> tokens;  ///< By id.
  std::map<std::string, std::string> roles;

  std::vector<Finding> findings;
  bool ids_in_doubt = false;  ///< Nothing tells which token a row belongs to, so no fix is safe.

 private:
  std::unique_ptr<const TokenizerSpec> loaded_;
  std::vector<bool> added_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTokens> chat_;
  bool tokenizer_tried_ = false;
  bool chat_tried_ = false;
};

/// "1 token", "2 tokens"
std::string count_of(std::size_t count, const std::string& noun);

}  // namespace tokengraft
