#include "tokengraft/io/tokenizer_files.h"

#include <algorithm>
#include <unordered_set>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "bytes/split_lines.h"
#include "folder/tokenizer/sentencepiece_spec.h"
#include "folder/tokenizer/tokenizer_class.h"
#include "folder/tokenizer/tokenizer_config.h"
#include "formats/gguf/read/gguf_source.h"

namespace tokengraft {
namespace {

constexpr std::string_view kHowToConvert =
    " Write a tokenizer.json with transformers: AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER).";

std::vector<std::string> lines_of(const Checkpoint& checkpoint, const std::string& file) {
  const auto text = checkpoint.text(file).value();
  require_utf8(text, file);
  const auto lines = split_lines(without_bom(text));
  return {lines.begin(), lines.end()};
}

OrderedJson byte_level(bool add_prefix_space, bool use_regex) {
  return {
      {"type", "ByteLevel"}, {"add_prefix_space", add_prefix_space}, {"trim_offsets", true}, {"use_regex", use_regex}};
}

/// The post-processor that puts the tokens of the roles `before` and `after`, either of which may be "", around a text.
OrderedJson template_with(const TokenizerSpec& spec, const TokenizerConfig& config, const std::string& before,
                          const std::string& after, bool repeat_before) {
  auto roles = config.roles();
  const auto token = [&](const std::string& role) {
    const auto found = std::ranges::find(spec.added_tokens, roles[role], &AddedToken::content);
    return found == spec.added_tokens.end() ? std::nullopt : std::optional(*found);
  };
  return framing_step(token(before), token(after), repeat_before);
}

TokenizerSpec read_word_pieces(const Checkpoint& checkpoint, const TokenizerConfig& config) {
  TokenizerSpec spec;
  auto lines = lines_of(checkpoint, "vocab.txt");
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  std::unordered_set<std::string_view> later;  // Of two equal lines, the second has the token.
  for (auto id = std::ssize(lines); id-- > 0;) {
    if (later.insert(lines[id]).second) spec.vocab.push_back({lines[id], id});
  }
  std::ranges::reverse(spec.vocab);
  config.add_tokens_to(spec);

  spec.pipeline = pipeline_around({{"type", "WordPiece"},
                                   {"unk_token", config.roles()["unk"]},
                                   {"continuing_subword_prefix", "##"},
                                   {"max_input_chars_per_word", 100}});
  spec.pipeline["normalizer"] = bert_normalizer(config);
  spec.pipeline["pre_tokenizer"] = {{"type", "BertPreTokenizer"}};
  spec.pipeline["post_processor"] = template_with(spec, config, "cls", "sep", false);
  spec.pipeline["decoder"] = {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}};
  return spec;
}

TokenizerSpec read_vocab_json(const Checkpoint& checkpoint) {
  const auto vocab = checkpoint.text("vocab.json").value();
  return TokenizerSpec::parse(concat(R"({"model":{"vocab":)", without_bom(vocab), "}}"), "vocab.json");
}

TokenizerSpec read_byte_pairs(const Checkpoint& checkpoint, const TokenizerConfig& config) {
  auto spec = read_vocab_json(checkpoint);
  std::size_t number = 0;
  for (const auto& line : lines_of(checkpoint, "merges.txt")) {
    ++number;
    if (line.empty() || line.starts_with("#version")) continue;
    if (std::ranges::count(line, ' ') != 1) {
      fail(ErrorKind::damaged, "merges.txt line ", number, " is ", in_quotes(line), ", not two tokens and one space.");
    }
    spec.merges.emplace_back(line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1));
  }
  config.add_tokens_to(spec);

  const bool prefix_space = config.flag("add_prefix_space").value_or(false);
  spec.pipeline = pipeline_around({{"type", "BPE"}});
  spec.pipeline["pre_tokenizer"] = byte_level(prefix_space, true);
  spec.pipeline["decoder"] = byte_level(true, true);
  spec.pipeline["post_processor"] = template_with(spec, config, config.flag("add_bos_token") == true ? "bos" : "",
                                                  config.flag("add_eos_token") == true ? "eos" : "", true);
  if (config.family() == "Qwen2") {
    const OrderedJson split = {
        {"type", "Split"}, {"pattern", {{"Regex", kQwenPattern}}}, {"behavior", "Isolated"}, {"invert", false}};
    spec.pipeline["normalizer"] = {{"type", "NFC"}};
    spec.pipeline["pre_tokenizer"] = {{"type", "Sequence"},
                                      {"pretokenizers", {split, byte_level(prefix_space, false)}}};
  } else if (config.family() == "Roberta") {
    const auto with_id = [&](const std::string& role) {
      const auto token = std::ranges::find(spec.added_tokens, config.roles()[role], &AddedToken::content);
      if (token == spec.added_tokens.end()) fail(ErrorKind::damaged, "tokenizer_config.json has no ", role, "_token.");
      return OrderedJson::array({token->content, token->id});
    };
    spec.pipeline["post_processor"] = {{"type", "RobertaProcessing"},
                                       {"sep", with_id("sep")},
                                       {"cls", with_id("cls")},
                                       {"trim_offsets", config.flag("trim_offsets").value_or(true)},
                                       {"add_prefix_space", prefix_space}};
  }
  return spec;
}

bool has_byte_pairs(const Checkpoint& checkpoint) {
  return checkpoint.files.contains("vocab.json") && checkpoint.files.contains("merges.txt");
}

TokenizerConfig config_of(const Checkpoint& checkpoint) {
  TokenizerConfig config(checkpoint);
  if (config.family().empty() && !checkpoint.files.contains("tokenizer.json")) {
    if (checkpoint.files.contains("vocab.txt")) config.assume_family("Bert");
    if (has_byte_pairs(checkpoint)) config.assume_family("GPT2");
  }
  return config;
}

}  // namespace

OrderedJson framing_step(const std::optional<AddedToken>& before, const std::optional<AddedToken>& after,
                         bool repeat_before) {
  OrderedJson result = {{"type", "TemplateProcessing"},
                        {"single", OrderedJson::array()},
                        {"pair", OrderedJson::array()},
                        {"special_tokens", OrderedJson::object()}};
  const auto add_token = [&](const char* form, const std::optional<AddedToken>& token, int type) {
    if (!token) return;
    result[form].push_back({{"SpecialToken", {{"id", token->content}, {"type_id", type}}}});
    result["special_tokens"][token->content] = {
        {"id", token->content}, {"ids", {token->id}}, {"tokens", {token->content}}};
  };
  const auto add_text = [&](const char* form, int type) {
    if (type == 0 || repeat_before) add_token(form, before, type);
    result[form].push_back({{"Sequence", {{"id", type == 0 ? "A" : "B"}, {"type_id", type}}}});
    add_token(form, after, type);
  };
  add_text("single", 0);
  add_text("pair", 0);
  add_text("pair", 1);
  return result;
}

std::optional<TokenizerSpec> load_tokenizer_spec(const Checkpoint& checkpoint) {
  if (auto spec = opened_tokenizer(checkpoint)) {
    config_of(checkpoint).add_tokens_to(*spec);
    return spec;
  }
  if (const auto text = checkpoint.text("tokenizer.json")) {
    auto spec = TokenizerSpec::parse(*text, "tokenizer.json");
    auto config = config_of(checkpoint);
    // A class that does not fit the tokenizer has no say in its tokens.
    if (config.family() == "Llama" && find_step(spec, "decoder", "ByteLevel") != nullptr) config.assume_family("");
    config.add_tokens_to(spec);
    return spec;
  }
  if (has_byte_pairs(checkpoint) || checkpoint.files.contains("vocab.txt")) {
    const auto config = config_of(checkpoint);
    const auto& family = config.family();
    if (config.kind() == ClassKind::python) {
      // Its tokens can be listed and added to. The model's type makes Tokenizer refuse to run it.
      auto spec = has_byte_pairs(checkpoint) ? read_vocab_json(checkpoint) : read_word_pieces(checkpoint, config);
      config.add_tokens_to(spec);
      spec.pipeline = pipeline_around({{"type", family + "Tokenizer"}});
      return spec;
    }
    if (family == "Bert" && checkpoint.files.contains("vocab.txt")) return read_word_pieces(checkpoint, config);
    if (has_byte_pairs(checkpoint) && (family == "GPT2" || family == "Roberta" || family == "Qwen2")) {
      return read_byte_pairs(checkpoint, config);
    }
    fail(ErrorKind::unsupported, checkpoint.name, " has no tokenizer.json, and its vocabulary files do not say how a ",
         in_quotes(family), " tokenizer splits text.", kHowToConvert);
  }
  for (const char* file : {"tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"}) {
    if (!checkpoint.files.contains(file)) continue;
    const auto config = config_of(checkpoint);
    auto spec = spec_of_sentencepiece(parse_sentencepiece(*checkpoint.text(file), concat(checkpoint.path / file)),
                                      checkpoint, config);
    if (!spec) {
      fail(ErrorKind::unsupported, checkpoint.name, " has only a SentencePiece model, ", file, ", and a ",
           in_quotes(config.family()), " tokenizer numbers its pieces in a way of its own.", kHowToConvert);
    }
    const auto& family = config.family();
    const bool encloses = family == "XLMRoberta" || family == "Albert" || family == "Deberta";
    spec->pipeline["post_processor"] =
        encloses ? template_with(*spec, config, "cls", "sep", false)
                 : template_with(*spec, config, config.flag("add_bos_token") == true && family != "T5" ? "bos" : "",
                                 config.flag("add_eos_token") == true || family == "T5" ? "eos" : "", true);
    if (family == "XLMRoberta") {  // It puts two separators between the texts of a pair.
      auto& pair = spec->pipeline["post_processor"]["pair"];
      pair.insert(pair.begin() + 2, OrderedJson(pair[2]));
      for (auto& piece : pair) piece.front()["type_id"] = 0;
    }
    return spec;
  }
  return std::nullopt;
}

Tokenizer load_tokenizer(const Checkpoint& checkpoint) {
  if (const auto spec = load_tokenizer_spec(checkpoint)) return Tokenizer(*spec);
  if (checkpoint.gguf) fail(ErrorKind::not_found, checkpoint.name, " has no tokenizer.");
  if (checkpoint.format == "blzt") {
    fail(ErrorKind::not_found, checkpoint.name, " has no tokenizer. Pass its vocab.json with `blzt.vocab`.");
  }
  fail(ErrorKind::not_found, checkpoint.name,
       " has no tokenizer: no tokenizer.json, no vocab.json with merges.txt, and no vocab.txt.");
}

std::map<std::string, std::string> special_token_roles(const Checkpoint& checkpoint) {
  return config_of(checkpoint).roles();
}

}  // namespace tokengraft
