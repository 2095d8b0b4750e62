#include "formats/gguf/gguf_tokenizer.h"

#include <algorithm>
#include <array>
#include <regex>
#include <unordered_set>

#include "tokengraft/core/base64.h"
#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/text_pattern.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/tokenizer_files.h"

#include "formats/gguf/pre_tokenizers.h"
#include "formats/gguf/token_rules.h"

namespace tokengraft {
namespace {

[[noreturn]] void refuse(const std::string& what) {
  fail(ErrorKind::unsupported, "llama.cpp would give other ids than this tokenizer, because of ", what,
       ". docs/gguf.md lists the tokenizers that GGUF export takes.");
}

/// A stage's steps in a few words, with just the settings that change the ids.
std::string outline(const TokenizerSpec& spec, const char* stage) {
  std::string text;
  for (const auto& step : steps_of(spec, stage)) {
    if (is_word_gap_step(step)) continue;
    const auto type = step["type"].get<std::string>();
    text += (text.empty() ? "" : ", ") + type;
    if (step.contains("pattern")) text += ' ' + step["pattern"].front().get<std::string>();
    for (const char* key : {"prepend", "content", "behavior", "replacement"}) {
      if (step.contains(key)) text += ' ' + step[key].get<std::string>();
    }
    for (const char* key : {"invert", "individual_digits"}) {
      if (step.value(key, OrderedJson()) == true) text += concat(' ', key);
    }
    for (const char* key : {"add_prefix_space", "use_regex"}) {
      if (type == "ByteLevel" && step.value(key, OrderedJson()) != false) text += concat(' ', key);
    }
  }
  return text;
}

/// llama.cpp's name for the splitting. It follows the pipeline and not the ids, so new merges cannot change it.
std::string pre_tokenizer_name(const TokenizerSpec& spec) {
  const auto steps = outline(spec, "pre_tokenizer");
  if (text_pattern(R"(\\p\{L\}\p{M})")(steps)) {
    fail(ErrorKind::unsupported, "This tokenizer was extended with `join_marks`, and llama.cpp has no name for that ",
         "way of splitting text, so it would give other ids. For GGUF, extend the model without it.");
  }
  const bool whole_words = spec.pipeline["model"].value("ignore_merges", OrderedJson()) == true;
  for (const auto& known : gguf_pre_tokenizers()) {
    TokenizerSpec plain;
    set_steps(plain, "pre_tokenizer", known.steps);
    const auto own = outline(plain, "pre_tokenizer");
    // A pattern that stands alone matches every character, so to keep its matches is to cut around them.
    const auto kept = known.steps.size() == 2 && own.ends_with(R"(\s+ Isolated, ByteLevel)")
                          ? own.substr(0, own.rfind("Isolated")) + "Removed invert, ByteLevel"
                          : own;
    if ((steps != own && steps != kept) || (whole_words != known.whole_words && !known.by_case)) continue;
    if (known.by_case) {
      warn(
          "llama.cpp knows the case of ASCII letters alone, and takes no combining mark into a word, so it may give "
          "other ids where those decide.");
    }
    return std::string(known.names.front());
  }
  if (whole_words) refuse("ignore_merges");
  refuse("its pre-tokenizer, " + in_quotes(steps));
}

void set_byte_level(GgufFile& file, const TokenizerSpec& spec) {
  // Qwen composes characters first. llama.cpp does not, which changes nothing for text that is composed already.
  if (const auto steps = outline(spec, "normalizer"); !steps.empty() && steps != "NFC")
    refuse("its normalizer, " + in_quotes(steps));
  file.set<std::string>("tokenizer.ggml.model", "gpt2");
  file.set("tokenizer.ggml.pre", pre_tokenizer_name(spec));
  set_merges(file, spec);
}

bool adds_space_prefix(const TokenizerSpec& spec) {
  const auto normalizer = outline(spec, "normalizer");
  const auto splitter = outline(spec, "pre_tokenizer");
  if (splitter.empty() && normalizer == "Prepend ▁, Replace   ▁") return true;
  // Gemma splits at spaces, of which its normalizer has left none.
  if (normalizer == "Replace   ▁" && (splitter.empty() || splitter == "Split   MergedWithPrevious")) return false;
  if (normalizer.empty() && splitter == "Metaspace ▁") {
    const auto& step = *find_step(spec, "pre_tokenizer", "Metaspace");
    // llama.cpp does not split at spaces, which is the same only if no merge joins two words.
    const auto joins_words = [](const auto& merge) { return merge.second.starts_with("▁"); };
    if (step.value("split", OrderedJson()) != false && std::ranges::any_of(spec.merges, joins_words))
      refuse("merges across the spaces that it splits at");
    return step.value("prepend_scheme", OrderedJson()) != "never" &&
           step.value("add_prefix_space", OrderedJson()) != false;
  }
  refuse(concat("its normalizer, ", in_quotes(normalizer), ", and pre-tokenizer, ", in_quotes(splitter)));
}

/// As SentencePiece does, llama.cpp joins the neighbours that make the token with the highest score.
void set_byte_fallback(GgufFile& file, const TokenizerSpec& spec, const Tokenizer& tokenizer,
                       std::vector<std::int32_t>& types) {
  if (spec.pipeline["model"].value("ignore_merges", OrderedJson()) == true) refuse("ignore_merges");
  for (int byte = 0; byte < 256; ++byte) {
    const auto name = fallback_token(static_cast<char>(byte));
    const auto id = tokenizer.id_of(name);
    if (!id) refuse("its lack of the token " + name);
    types[*id] = kByte;
  }
  std::vector<float> scores(types.size(), -static_cast<float>(spec.merges.size()));
  for (auto rank = spec.merges.size(); rank-- > 0;)
    scores[*tokenizer.id_of(spec.merges[rank].first + spec.merges[rank].second)] = -static_cast<float>(rank);
  file.set<std::string>("tokenizer.ggml.model", "llama");
  file.set("tokenizer.ggml.scores", scores);
  file.set("tokenizer.ggml.add_space_prefix", adds_space_prefix(spec));
}

/// llama.cpp runs the steps of an uncased BERT, and marks the first piece of a word where WordPiece marks the others.
void set_word_piece(GgufFile& file, const TokenizerSpec& spec, const Tokenizer& tokenizer,
                    std::vector<std::string>& tokens, const std::vector<std::int32_t>& types) {
  if (const auto steps = outline(spec, "normalizer"); steps != "BertNormalizer")
    refuse("its normalizer, " + in_quotes(steps));
  if (const auto steps = outline(spec, "pre_tokenizer"); steps != "BertPreTokenizer")
    refuse("its pre-tokenizer, " + in_quotes(steps));
  const auto& normalizer = *find_step(spec, "normalizer", "BertNormalizer");
  for (const char* key : {"lowercase", "strip_accents", "handle_chinese_chars", "clean_text"}) {
    if (normalizer.value(key, OrderedJson()) == false) refuse(concat("its normalizer, in which ", key, " is false"));
  }
  const auto [before, after] = tokenizer.frame();
  if (before.size() != 1 || after.size() != 1) refuse("the tokens around a text, which are not one on each side");

  const auto mark = spec.pipeline["model"].value("continuing_subword_prefix", "##");
  std::unordered_set<std::string_view> written;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    auto& text = tokens[id];
    if (types[id] == kNormal && text.starts_with(mark) && text != mark) {
      text.erase(0, mark.size());
    } else if (types[id] == kNormal) {
      text.insert(0, "▁");
    }
    if (!written.insert(text).second) refuse("two tokens that it would both spell " + in_quotes(text));
  }
  file.set<std::string>("tokenizer.ggml.model", "bert");
  file.set_size(key_of_role("sep"), after.front());
  warn("llama.cpp gives other ids than WordPiece for Korean, for combining marks, and for very long words.");
}

/// Whether its steps are SentencePiece's, in one of the forms that tokenizer.json has for them: a character map, then
/// one space before each word.
bool has_sentencepiece_steps(const TokenizerSpec& spec) {
  const auto normalizer = outline(spec, "normalizer");
  const auto splitter = outline(spec, "pre_tokenizer");
  const bool splits_words = splitter == "WhitespaceSplit, Metaspace ▁";
  if (!splits_words && splitter != "Metaspace ▁") return false;
  // As adding a token leaves them.
  if (normalizer.starts_with(R"(Precompiled, Replace \s+  , Strip, Prepend ▁, Replace   ▁)")) return true;
  const bool joins_spaces =
      normalizer == "Precompiled, Replace  {2,}  " || normalizer == "Precompiled, Strip, Replace  {2,} ▁";
  const auto& metaspace = *find_step(spec, "pre_tokenizer", "Metaspace");
  return (joins_spaces || (splits_words && normalizer == "Precompiled")) &&
         metaspace.value("prepend_scheme", "always") == "always" &&
         metaspace.value("add_prefix_space", OrderedJson()) != false;
}

void set_unigram(GgufFile& file, const TokenizerSpec& spec, std::int64_t rows) {
  if (spec.pipeline["model"].value("byte_fallback", OrderedJson()) == true) refuse("byte fallback in a Unigram model");
  if (!has_sentencepiece_steps(spec)) {
    refuse(concat("its normalizer, ", in_quotes(outline(spec, "normalizer")), ", and pre-tokenizer, ",
                  in_quotes(outline(spec, "pre_tokenizer"))));
  }
  std::vector<float> scores(rows, kNeverMatched);
  for (const auto& entry : spec.vocab) scores[entry.id] = static_cast<float>(entry.score);
  const auto map = from_base64(find_step(spec, "normalizer", "Precompiled")->value("precompiled_charsmap", "")).value();
  file.set<std::string>("tokenizer.ggml.model", "t5");
  file.set("tokenizer.ggml.scores", scores);
  file.set("tokenizer.ggml.add_space_prefix", true);
  file.set("tokenizer.ggml.remove_extra_whitespaces", true);
  file.set("tokenizer.ggml.precompiled_charsmap", std::vector<std::uint8_t>(map.begin(), map.end()));
}

void warn_of_matching_rules(const TokenizerSpec& spec) {
  const bool prepends = find_step(spec, "normalizer", "Prepend") != nullptr;
  const bool marks_spaces = find_step(spec, "pre_tokenizer", "Metaspace") != nullptr;
  const bool folds_case = find_step(spec, "normalizer", "BertNormalizer") != nullptr;
  const auto has_rule = [&](const AddedToken& token) {
    return token.single_word || token.lstrip || token.rstrip || (token.normalized && (prepends || folds_case)) ||
           (marks_spaces && !token.special);
  };
  const auto first = std::ranges::find_if(spec.added_tokens, has_rule);
  if (first == spec.added_tokens.end()) return;
  warn(
      concat("GGUF has no place for how an added token treats the spaces and letters beside it, so llama.cpp may give "
             "other ids around ",
             in_quotes(first->content),
             ". Tokens with such a rule: ", std::ranges::count_if(spec.added_tokens, has_rule), "."));
}

/// With "phi-3" in the name, llama.cpp strips the spaces after added tokens, and fails if some of Phi-3's are missing.
std::string name_that_fits(const std::string& name, const TokenizerSpec& spec) {
  const auto has = [&](std::string_view content, bool strips) {
    return std::ranges::any_of(spec.added_tokens,
                               [&](const auto& token) { return token.content == content && token.rstrip == strips; });
  };
  const std::regex hint("(phi)-?(3)|(modern)-(bert)", std::regex::icase);
  const auto plain = std::regex_replace(name, hint, "$1$3 $2$4");
  return has("</s>", true) && has("<s>", false) && has("<unk>", false) && has("<|endoftext|>", false)
             ? plain + " (phi-3)"
             : plain;
}

/// llama.cpp stops on the ids in three roles. The one in the role "eos" is also what it puts after a text.
void set_end_ids(const std::function<void(const char*, std::optional<std::int64_t>)>& set_id,
                 const Checkpoint& checkpoint, const Tokenizer& tokenizer, std::int64_t eos) {
  set_id("eos", eos);
  auto turn = turn_end_id(checkpoint, tokenizer);
  auto rest = boundary_ids(checkpoint, tokenizer).end_ids;
  std::erase_if(rest, [&](std::int64_t id) { return id == eos || id == turn; });
  const auto stops_anyway = [&](std::int64_t id) { return stops_by_name(tokenizer.token_of(id).value_or("")); };
  std::ranges::stable_sort(
      rest, {}, [&](std::int64_t id) { return std::pair(stops_anyway(id), tokenizer.token_of(id) != "<|eom_id|>"); });
  auto next = rest.begin();
  if (next != rest.end()) set_id("eom", *next++);
  if ((!turn || turn == eos) && next != rest.end() && !stops_anyway(*next)) turn = *next++;
  set_id("eot", turn);
  if (next != rest.end() && !stops_anyway(*next))
    warn(concat("GGUF holds three end ids, so llama.cpp may not stop on ", *next, "."));
}

/// llama.cpp prints an added token as it is written, where the decoder would put a space for SentencePiece's mark.
void spell_out_added_tokens(std::vector<std::string>& tokens, const TokenizerSpec& spec, const Tokenizer& tokenizer) {
  constexpr std::string_view kMark = "▁";
  for (const auto& token : spec.added_tokens) {
    if (token.special) continue;
    auto text =
        token.normalized && find_step(spec, "normalizer", "Prepend") != nullptr ? ' ' + token.content : token.content;
    for (auto at = text.find(kMark); at != std::string::npos; at = text.find(kMark, at))
      text.replace(at, kMark.size(), " ");
    if (!tokenizer.id_of(text)) tokens[token.id] = std::move(text);
  }
}

/// The token that llama.cpp is to put on one side of a text. It can put no more than one.
std::optional<std::int64_t> framing_id(const std::vector<std::int64_t>& ids, const Tokenizer& tokenizer,
                                       const char* side) {
  if (ids.size() == 1) return ids.front();
  std::string text;
  for (const auto id : ids) text += tokenizer.token_of(id).value_or("");
  if (!ids.empty())
    warn(concat("llama.cpp puts at most one token ", side, " a text. Outside a chat, write ", in_quotes(text),
                " there."));
  return std::nullopt;
}

/// In llama.cpp, a template's `bos_token` and `eos_token` are the file's. Where those are not the model's own, the
/// template first sets them.
void set_chat_templates(GgufFile& file, const Checkpoint& checkpoint, const Tokenizer& tokenizer, std::int64_t bos,
                        std::int64_t eos) {
  const auto roles = special_token_roles(checkpoint);
  for (const auto& [use, source] : chat_template_sources(checkpoint)) {
    auto text = source.text;
    for (const auto& [role, id] : {std::pair("bos", bos), {"eos", eos}}) {
      const auto variable = concat(role, "_token");
      if (roles.contains(role) && tokenizer.id_of(roles.at(role)) != id && text.find(variable) != std::string::npos)
        text = concat("{% set ", variable, " = ", Json(roles.at(role)).dump(), " %}",
                      text.starts_with('\n') ? "\n" : "", text);
    }
    file.set(use == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + use, text);
  }
}

void set_special_ids(GgufFile& file, const Checkpoint& checkpoint, const Tokenizer& tokenizer, std::int64_t rows,
                     std::optional<std::int64_t> unknown) {
  const auto set_id = [&](const char* role, std::optional<std::int64_t> id) {
    if (!id) return;
    if (*id >= rows)
      fail(ErrorKind::mismatch, "The ", role, " id, ", *id, ", has no row. See 'tokengraft doctor MODEL'.");
    file.set_size(key_of_role(role), *id);
  };
  const auto [before, after] = tokenizer.frame();
  const auto opening = framing_id(before, tokenizer, "before");
  const auto closing = framing_id(after, tokenizer, "after");
  const auto ends = boundary_ids(checkpoint, tokenizer);
  const auto eos = closing ? closing : ends.eos;
  if (!eos) {
    fail(ErrorKind::mismatch, "The model names no end token, so llama.cpp would stop at a default id of its own. ",
         "Give it one with 'tokengraft add-tokens --role eos=TOKEN'.");
  }
  const auto bos = opening.value_or(ends.bos.value_or(before.empty() ? ends.eos.value_or(*eos) : before.front()));
  file.set("tokenizer.ggml.add_bos_token", opening.has_value());
  file.set("tokenizer.ggml.add_eos_token", closing.has_value());
  set_id("bos", bos);
  set_end_ids(set_id, checkpoint, tokenizer, *eos);
  set_chat_templates(file, checkpoint, tokenizer, bos, *eos);

  const auto roles = special_token_roles(checkpoint);
  set_id("unk", unknown || !roles.contains("unk") ? unknown : tokenizer.id_of(roles.at("unk")));
  if (roles.contains("mask")) set_id("mask", tokenizer.id_of(roles.at("mask")));
  if (roles.contains("pad")) set_id("pad", tokenizer.id_of(roles.at("pad")));
}

}  // namespace

void set_merges(GgufFile& file, const TokenizerSpec& spec) {
  std::vector<std::string> merges;
  merges.reserve(spec.merges.size());
  for (const auto& [left, right] : spec.merges) merges.push_back(left + ' ' + right);
  file.set("tokenizer.ggml.merges", merges);
}

void require_rows_for(const TokenizerSpec& spec, std::int64_t rows) {
  if (spec.id_count() <= rows) return;
  fail(ErrorKind::mismatch, "The tokenizer has ", spec.id_count(), " ids, but the table only ", rows,
       " rows. See 'tokengraft doctor MODEL'.");
}

TokenType type_of_added(const AddedToken& token, bool goes_by_looks) {
  const std::string_view text = token.content;
  // Gemma 4's, which the server's parser must see to find thoughts and tool calls.
  constexpr std::array kParsed = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                  "<|tool_response>", "<tool_response|>", "<|\"|>"};
  if (std::ranges::count(kParsed, text) > 0) return kUserDefined;
  const auto is_between = [&](const char* start, const char* end) {
    return text.starts_with(start) && text.ends_with(end);
  };
  const bool looks_special = is_between("<|", "|>") || is_between("<｜", "｜>") || is_between("<unused", ">") ||
                             std::ranges::count(std::array{"<pad>", "<mask>", "<2mass>", "[@BOS@]"}, text) > 0;
  return token.special || (goes_by_looks && looks_special) ? kControl : kUserDefined;
}

void set_tokenizer(GgufFile& file, const Checkpoint& checkpoint, const DecoderConfig& network,
                   const std::string& name) {
  auto spec = load_tokenizer_spec(checkpoint);
  if (!spec) fail(ErrorKind::not_found, in_quotes(checkpoint.name), " has no tokenizer, and a GGUF file needs one.");
  const auto rows = network.vocab_size;
  // Gemma 3's text models share the tokenizer of those that see, and have no row for an image.
  std::erase_if(spec->added_tokens,
                [&](const AddedToken& token) { return token.id >= rows && token.content == "<image_soft_token>"; });
  const Tokenizer tokenizer(*spec);
  require_rows_for(*spec, rows);
  const auto& model = spec->pipeline["model"];
  const bool is_bpe = model["type"] == "BPE";
  const bool is_unigram = model["type"] == "Unigram";
  if (!is_bpe && (!network.encoder || (!is_unigram && model["type"] != "WordPiece")))
    refuse("its model, " + model["type"].dump());
  for (const char* mark : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const auto value = model.value(mark, OrderedJson());
        is_bpe && value.is_string() && !value.get<std::string>().empty())
      refuse(mark);
  }

  auto tokens = spec->tokens_by_id();
  tokens.resize(rows);
  std::vector<std::int32_t> types(rows, kNormal);
  for (std::int64_t id = 0; id < rows; ++id) {
    if (!tokens[id].empty()) continue;
    types[id] = kUnused;
    tokens[id] = concat("[PAD", id, ']');
    while (tokenizer.id_of(tokens[id])) tokens[id] += '_';  // llama.cpp aborts on two tokens with one text.
  }
  const bool falls_back = model.value("byte_fallback", OrderedJson()) == true;
  if (const auto id = spec->unknown_id(); id && (falls_back || is_unigram)) types[*id] = kUnknown;
  const bool goes_by_looks = network.family != "gemma4_text" && !(network.family == "phi3" && falls_back);
  for (const auto& token : spec->added_tokens) types[token.id] = type_of_added(token, goes_by_looks);
  if (is_unigram) {
    set_unigram(file, *spec, rows);
  } else if (!is_bpe) {
    set_word_piece(file, *spec, tokenizer, tokens, types);
  } else if (falls_back) {
    set_byte_fallback(file, *spec, tokenizer, types);
    spell_out_added_tokens(tokens, *spec, tokenizer);
  } else {
    set_byte_level(file, *spec);
  }
  file.set("tokenizer.ggml.tokens", tokens);
  file.set("tokenizer.ggml.token_type", types);
  set_special_ids(file, checkpoint, tokenizer, rows, spec->unknown_id());
  file.set("general.name", name_that_fits(name, *spec));
  warn_of_matching_rules(*spec);
}

}  // namespace tokengraft
