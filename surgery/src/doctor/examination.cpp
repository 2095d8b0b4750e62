#include "doctor/examination.h"

#include <algorithm>
#include <set>

#include "tokengraft/core/trial.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

/// Two exchanges, as templates may end the last turn in a way of their own. Some refuse a system message.
EncodedChat sample_chat(const ChatEncoder& encoder) {
  auto messages = OrderedJson::array();
  for (const char* role : {"system", "user", "assistant", "user", "assistant"})
    messages.push_back({{"role", role}, {"content", "0"}});
  if (auto chat = unless_refused([&] { return encoder.encode(encoder.fitted(messages)); })) return std::move(*chat);
  messages.erase(0);
  return encoder.encode(encoder.fitted(messages));
}

}  // namespace

Examination::Examination(Checkpoint checkpoint, DoctorOptions given, const TokenizerSpec* known)
    : model(std::move(checkpoint)), options(std::move(given)), spec(known) {
  attempt("The config", [&] {
    config = model.config();
    attempt("The embedding table", [&] {
      input = find_input_table(model, options.hints);
      rows = model.tensor(input->name).shape()[0];
    });
  });
  attempt("The tokenizer", [&] {
    if (spec == nullptr) {
      auto found = load_tokenizer_spec(model);
      if (!found) fail(ErrorKind::not_found, "The model has none.");
      spec = (loaded_ = std::make_unique<const TokenizerSpec>(std::move(*found))).get();
    }
    tokens = spec->tokens_by_id();
    added_.resize(tokens.size());
    for (const auto& token : spec->added_tokens) added_[token.id] = true;
    roles = special_token_roles(model);
  });
}

void Examination::attempt(const std::string& subject, const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    if (std::ranges::any_of(findings, [&](const Finding& seen) { return seen.message.ends_with(error.what()); }))
      return;
    if (error.kind() == ErrorKind::damaged) {
      add({"damaged-file", Severity::error, concat(subject, " cannot be read. ", error.what()),
           "Restore the file from where the model came from."});
    } else {
      add({"not-checked", Severity::warning, concat(subject, " could not be checked. ", error.what()),
           "Check that part with the program that made the model."});
    }
  }
}

void Examination::add(Finding finding) {
  if (ids_in_doubt) finding.fix = nullptr;
  findings.push_back(std::move(finding));
}

const Tokenizer* Examination::tokenizer() {
  if (!std::exchange(tokenizer_tried_, true) && spec != nullptr && !options.quick)
    attempt("The tokenizer", [&] { tokenizer_.emplace(*spec); });
  return tokenizer_ ? &*tokenizer_ : nullptr;
}

const ChatTokens* Examination::chat() {
  if (!std::exchange(chat_tried_, true) && tokenizer() != nullptr) {
    attempt("The chat template", [&] {
      if (chat_template_sources(model).empty()) return;
      const ChatEncoder encoder(model, *tokenizer_);
      const auto sample = sample_chat(encoder);
      chat_ = {.text = tokenizer_->decode(sample.ids)};
      std::set<std::int64_t> read;
      for (std::size_t i = 0; i < sample.ids.size(); ++i) {
        const auto id = sample.ids[i];
        if (!is_added(id) || tokens[id].find_first_not_of(" \t\r\n0") == std::string::npos) continue;
        read.insert(id);
        if (sample.assistant[i]) chat_->written.push_back(id);
      }
      chat_->read.assign(read.begin(), read.end());
      chat_->turn_end = encoder.turn_end();
    });
  }
  return chat_ ? &*chat_ : nullptr;
}

bool Examination::has_token(std::int64_t id) const { return id >= 0 && id < std::ssize(tokens) && !tokens[id].empty(); }

std::optional<std::int64_t> Examination::find(const std::string& token) const {
  const auto found = std::ranges::find(tokens, token);
  return found == tokens.end() ? std::nullopt : std::optional<std::int64_t>(found - tokens.begin());
}

std::optional<std::int64_t> Examination::role_id(const std::string& role) const {
  return roles.contains(role) ? find(roles.at(role)) : std::nullopt;
}

std::string Examination::name(const std::vector<std::int64_t>& ids) const {
  constexpr std::size_t kShown = 5;
  std::string text;
  for (const auto id : std::span(ids).first(std::min(kShown, ids.size()))) {
    text += text.empty() ? "" : ", ";
    text += has_token(id) ? concat(in_quotes(tokens[id]), " (", id, ")") : concat("id ", id);
  }
  return ids.size() > kShown ? concat(text, " and ", ids.size() - kShown, " more") : text;
}

std::string count_of(std::size_t count, const std::string& noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

}  // namespace tokengraft
