#include "text/tokenizer/stages/decoders.h"

#include <optional>
#include <unordered_map>

#include "tokengraft/core/byte_level.h"

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/stages/component.h"
#include "text/tokenizer/stages/pre_tokenizers.h"

namespace tokengraft::tokenizing {
namespace {

using Tokens = Decoder::Tokens;
using Step = Decoder::Step;

/// How many bytes at the start of invalid `bytes` could have begun a character; at least 1.
std::size_t broken_length(std::string_view bytes) {
  std::size_t length = 1;
  while (length < std::min<std::size_t>(bytes.size(), 3) &&
         first_character(std::string(bytes.substr(0, length + 1)) + "\x80\x80").size > length + 1) {
    ++length;
  }
  return length;
}

/// Each broken sequence becomes one U+FFFD, as Unicode recommends.
std::string mended(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto [code, size] = first_character(bytes);
    text += code < 0 ? kReplacementCharacter : bytes.substr(0, size);
    bytes.remove_prefix(code < 0 ? broken_length(bytes) : size);
  }
  return text;
}

std::string joined(const Tokens& tokens, std::string_view separator) {
  std::string text;
  for (const auto& token : tokens) text.append(&token == tokens.data() ? "" : separator).append(token);
  return text;
}

void decode_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const auto& token : tokens) bytes += from_byte_level(token).value_or(token);
  tokens = {mended(bytes)};
}

/// A run of byte tokens that is not UTF-8 as a whole gives a U+FFFD for each.
void decode_byte_tokens(Tokens& tokens) {
  Tokens out;
  std::string run;
  const auto flush = [&] {
    if (run.empty()) return;
    if (mended(run) == run) {
      out.push_back(run);
    } else {
      out.insert(out.end(), run.size(), std::string(kReplacementCharacter));
    }
    run.clear();
  };
  for (auto& token : tokens) {
    if (const auto byte = fallback_byte(token)) {
      run += *byte;
    } else {
      flush();
      out.push_back(std::move(token));
    }
  }
  flush();
  tokens = std::move(out);
}

Step replace(const Component& component) {
  return [pattern = Pattern::of(component), content = component.text("content")](Tokens& tokens) {
    for (auto& token : tokens) token = pattern.replace(token, content);
  };
}

Step strip(const Component& component) {
  return [content = component.character("content"), start = component.number("start"),
          stop = component.number("stop")](Tokens& tokens) {
    for (auto& token : tokens) {
      std::string_view rest = token;
      for (int i = 0; i < start && rest.starts_with(content); ++i) rest.remove_prefix(content.size());
      for (int i = 0; i < stop && rest.ends_with(content); ++i) rest.remove_suffix(content.size());
      token = std::string(rest);
    }
  };
}

Step metaspace(const Component& component) {
  const Metaspace settings(component);
  return [mark = Pattern::literal(settings.replacement),
          prepended = settings.prepend != Metaspace::Prepend::never](Tokens& tokens) {
    for (auto& token : tokens) token = mark.replace(token, prepended && &token == tokens.data() ? "" : " ");
  };
}

Step end_of_word(const Component& component) {
  return [suffix = Pattern::literal(component.text("suffix"))](Tokens& tokens) {
    for (auto& token : tokens) token = suffix.replace(token, &token == &tokens.back() ? "" : " ");
  };
}

void tidy_english(std::string& token) {
  static const Choices<std::string_view> kRules = {
      {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
      {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [from, to] : kRules) {
    if (token.find(from) != std::string::npos) token = Pattern::literal(std::string(from)).replace(token, to);
  }
}

Step word_piece(const Component& component) {
  return [prefix = component.text("prefix", "##"), cleanup = component.flag("cleanup", true)](Tokens& tokens) {
    for (auto& token : tokens) {
      if (&token != tokens.data()) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
      if (cleanup) tidy_english(token);
    }
  };
}

/// The token of a Replace whose regex is `\A`, an escaped literal and `\z`: how an edit respells one added token.
std::optional<std::string> whole_token(const Component& component) {
  if (component.text("type") != "Replace") return std::nullopt;
  const auto regex = component.child("pattern").text("Regex", "");
  if (regex.size() <= 4 || !regex.starts_with("\\A") || !regex.ends_with("\\z")) return std::nullopt;
  std::string token;
  for (std::size_t at = 2; at < regex.size() - 2; ++at) {
    if (regex[at] == '\\') {
      if (++at == regex.size() - 2 || !(regex[at] == ' ' || (regex[at] > 0 && is_punctuation(regex[at]))))
        return std::nullopt;
    } else if (std::string_view("^$.|?*+()[]{}").find(regex[at]) != std::string_view::npos) {
      return std::nullopt;
    }
    token += regex[at];
  }
  return token;
}

/// A run of such steps, of which there may be thousands, as one look-up for each token.
class Respellings {
 public:
  void add(const std::string& token, std::string content) { steps_[token].emplace_back(count_++, std::move(content)); }

  void operator()(Tokens& tokens) const {
    for (auto& token : tokens) {
      // A token's new spelling may be what a later step looks for.
      for (std::size_t next = 0; steps_.contains(token);) {
        const auto& steps = steps_.at(token);
        const auto step = std::ranges::lower_bound(steps, next, {}, &Numbered::first);
        if (step == steps.end()) break;
        next = step->first + 1;
        token = step->second;
      }
    }
  }

 private:
  using Numbered = std::pair<std::size_t, std::string>;
  std::unordered_map<std::string, std::vector<Numbered>> steps_;
  std::size_t count_ = 0;
};

}  // namespace

Decoder::Decoder(const OrderedJson& pipeline)
    : separator_(pipeline.contains("decoder") && !pipeline["decoder"].is_null() ? "" : " ") {
  static const Choices<Step (*)(const Component&)> kKinds = {
      {"BPEDecoder", end_of_word},
      {"ByteFallback", [](const Component&) { return Step(decode_byte_tokens); }},
      {"ByteLevel", [](const Component&) { return Step(decode_byte_level); }},
      {"Fuse", [](const Component&) { return Step([](Tokens& tokens) { tokens = {joined(tokens, "")}; }); }},
      {"Metaspace", metaspace},
      {"Replace", replace},
      {"Strip", strip},
      {"WordPiece", word_piece},
  };
  for (const auto& component : Component::steps(pipeline, "decoder", "decoders")) {
    if (const auto token = whole_token(component)) {
      if (steps_.empty() || !steps_.back().target<Respellings>()) steps_.emplace_back(Respellings{});
      steps_.back().target<Respellings>()->add(*token, component.text("content"));
    } else {
      steps_.push_back(component.choose("type", kKinds)(component));
    }
  }
}

std::string Decoder::decode(Tokens tokens) const {
  for (const auto& step : steps_) step(tokens);
  return joined(tokens, separator_);
}

}  // namespace tokengraft::tokenizing
