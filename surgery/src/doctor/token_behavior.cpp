#include <algorithm>
#include <array>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/equal_architecture.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"

#include "doctor/checks.h"
#include "plan/round_trip.h"

// Checks that run the tokenizer.

namespace tokengraft {
namespace {

constexpr EncodeOptions kBare{.add_special_tokens = false};

/// Such as <unused7> or [control_9]: never meant to come from text.
bool is_reserved_slot(const std::string& token) {
  return token.size() > 2 &&
         ((token.starts_with('<') && token.ends_with('>')) || (token.starts_with('[') && token.ends_with(']')));
}

bool gives(const Tokenizer& tokenizer, const std::string& text, std::int64_t id) {
  return std::ranges::count(tokenizer.encode(text, kBare), id) > 0;
}

bool survives(const Tokenizer& tokenizer, const std::string& text) {
  return tokenizer.decode(tokenizer.encode(text, kBare)) == text;
}

void check_class(Examination& exam) {
  const auto name = exam.model.config(kTokenizerConfigFile).value("tokenizer_class", OrderedJson());
  const bool is_byte_level = find_step(*exam.spec, "decoder", "ByteLevel") != nullptr;
  if (is_byte_level && name.is_string() && name.get<std::string>().starts_with("LlamaTokenizer")) {
    return exam.add({.code = "tokenizer-class",
                     .severity = Severity::warning,
                     .message = "The tokenizer is byte-level, but its class is Llama's, which drops its spaces. "
                                "transformers mends that for a few repositories, by their names.",
                     .remedy = "Set tokenizer_class to PreTrainedTokenizerFast.",
                     .fix = [](Checkpoint& model) { model = with_true_tokenizer_class(model); }});
  }
  const bool respells = find_step(*exam.spec, "decoder", "Replace") != nullptr;
  if ((!is_byte_level || respells) && overrides_tokenizer(exam.model, *exam.spec)) {
    return exam.add({.code = "tokenizer-class",
                     .severity = Severity::warning,
                     .message = "transformers gives every qwen2 model Qwen2Tokenizer, which misreads this tokenizer.",
                     .remedy = "Store the model as a Llama, which computes the same.",
                     .fix = rewrite_tokenizer(*exam.spec, true)});
  }
  if (!is_byte_level || !respells || !name.is_string() || name == "TokenizersBackend" ||
      name.get<std::string>().starts_with("PreTrained"))
    return;
  exam.add({.code = "tokenizer-class",
            .severity = Severity::warning,
            .message = concat("transformers rebuilds ", in_quotes(name.get<std::string>()),
                              " from the vocabulary alone, and drops the decoder steps that tokenizer.json adds."),
            .remedy = "Set tokenizer_class to PreTrainedTokenizerFast, and write out the old class's special tokens.",
            .fix = binding_tokenizer_class(exam.model).empty() ? rewrite_tokenizer(*exam.spec, true) : nullptr});
}

void check_byte_level_spelling(Examination& exam, const Tokenizer& tokenizer) {
  if (find_step(*exam.spec, "decoder", "ByteLevel") == nullptr) return;
  std::vector<std::int64_t> ids;
  std::vector<std::string> texts;
  bool spells_bytes = false;
  for (const auto& token : exam.spec->added_tokens) {
    if (!reads_as_other_bytes(token.content) || tokenizer.decode(std::array{token.id}) == token.content) continue;
    ids.push_back(token.id);
    texts.push_back(token.content);
    // Such a token also stands for those bytes, which must go on decoding as they do.
    spells_bytes = spells_bytes || tokenizer.encode_pre_token(token.content) == std::vector{token.id};
  }
  if (ids.empty()) return;
  const bool is_mendable = !spells_bytes && binding_tokenizer_class(exam.model).empty();
  auto spec = *exam.spec;
  mend_byte_level_decoder(spec, texts);
  exam.add({"round-trip", Severity::warning,
            concat("The byte-level decoder garbles ", exam.name(ids), ": the first decodes as ",
                   in_quotes(tokenizer.decode(std::array{ids.front()})), "."),
            "Put a step before the decoder that respells them, as 'tokengraft add-tokens' does.", ids,
            is_mendable ? rewrite_tokenizer(std::move(spec), true) : nullptr});
}

void check_added_words(Examination& exam, const Tokenizer& tokenizer) {
  const bool keeps_spaces = survives(tokenizer, "a b a");
  std::vector<std::int64_t> respaced;
  std::vector<std::int64_t> inside;
  for (const auto& token : exam.spec->added_tokens) {
    if (token.special || !is_word(token.content)) continue;
    const auto sentence = concat("a ", token.content, " a");
    auto alone = tokenizer.decode(std::array{token.id});
    alone.erase(0, alone.find_first_not_of(' '));
    if (keeps_spaces && alone == token.content && !survives(tokenizer, sentence)) respaced.push_back(token.id);
    if (gives(tokenizer, concat("a", token.content, "a"), token.id)) inside.push_back(token.id);
  }
  if (!respaced.empty()) {
    const auto sentence = concat("a ", exam.tokens[respaced.front()], " a");
    exam.add({"round-trip", Severity::warning,
              concat("The text around ", exam.name(respaced), " changes: ", in_quotes(sentence), " comes back as ",
                     in_quotes(tokenizer.decode(tokenizer.encode(sentence, kBare))), "."),
              "Add them to the original model with 'tokengraft add-tokens', which keeps the spaces.", respaced});
  }
  if (!inside.empty()) {
    exam.add(
        {"matches-inside-words", Severity::warning,
         concat("Words that merely contain an added token are cut apart at it: ", exam.name(inside), "."),
         "Add words with 'tokengraft add-tokens', which matches whole words, or learn merges with 'tokengraft extend'.",
         inside});
  }
}

}  // namespace

void check_reachable(Examination& exam) {
  const auto* tokenizer = exam.tokenizer();
  if (tokenizer == nullptr) return;
  const auto& model = exam.spec->pipeline["model"];
  const auto has_affix = [&](const char* key) {
    return model.contains(key) && model[key].is_string() && !model[key].get<std::string>().empty();
  };
  std::vector<std::int64_t> ids;
  // With an affix, an entry is not itself a word that the model could be given.
  if (!has_affix("continuing_subword_prefix") && !has_affix("end_of_word_suffix")) {
    for (const auto& entry : exam.spec->vocab) {
      if (entry.text.empty() || exam.is_added(entry.id) || is_reserved_slot(entry.text)) continue;
      if (tokenizer->encode_pre_token(entry.text) != std::vector{entry.id}) ids.push_back(entry.id);
    }
  }
  for (const auto& token : exam.spec->added_tokens) {
    if (!gives(*tokenizer, token.content, token.id)) ids.push_back(token.id);
  }
  if (ids.empty()) return;
  exam.add({"unreachable-tokens", Severity::warning,
            concat(count_of(ids.size(), "token"), " never come", ids.size() == 1 ? "s" : "",
                   " out of the tokenizer, even from the exact text: ", exam.name(ids), "."),
            "A few only waste their rows. If they were pasted in, learn merges with 'tokengraft extend' instead.",
            ids});
}

void check_round_trip(Examination& exam) {
  const auto* tokenizer = exam.tokenizer();
  if (tokenizer == nullptr) return;
  check_byte_level_spelling(exam, *tokenizer);
  check_added_words(exam, *tokenizer);
  check_class(exam);

  if (find_step(*exam.spec, "decoder", "ByteFallback") == nullptr) return;
  std::set<std::int64_t> joined;
  for (const auto& [left, right] : exam.spec->merges) {
    const auto id = fallback_byte(left) || fallback_byte(right) ? tokenizer->id_of(left + right) : std::nullopt;
    if (id) joined.insert(*id);
  }
  if (joined.empty()) return;
  const std::vector ids(joined.begin(), joined.end());
  exam.add({"round-trip", Severity::warning,
            concat("Merges join byte tokens, which then decode as their own spelling: ", exam.name(ids), "."),
            "Extend the original model with 'tokengraft extend', which adds the missing characters first.", ids});
}

void check_chat_markers(Examination& exam) {
  const auto* chat = exam.chat();
  if (chat == nullptr) return;
  std::set<std::string> markers;
  for (auto end = chat->text.find("|>"); end != std::string::npos; end = chat->text.find("|>", end + 1)) {
    const auto begin = chat->text.rfind("<|", end);
    if (begin == std::string::npos) continue;
    const auto marker = chat->text.substr(begin, end + 2 - begin);
    if (marker.find_first_of(" \n") == std::string::npos && !exam.find(marker)) markers.insert(marker);
  }
  if (markers.empty()) return;
  exam.add({"chat-marker-split", Severity::warning,
            concat("The chat template writes markers that are not tokens, and are cut into pieces: ",
                   some_of(markers, markers.size()), "."),
            "Leave them if the model was trained so. Else add them with 'tokengraft add-tokens --special'."});
}

}  // namespace tokengraft
