#include "folder/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <unordered_set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

/// In the order in which transformers adds their tokens.
constexpr std::array kRoles = {"bos", "eos", "unk", "sep", "pad", "cls", "mask"};

using Defaults = std::array<std::string_view, kRoles.size()>;

struct Family {
  std::string_view name;
  std::string_view aliases;  ///< Other classes and model types that use this class, each between spaces.
  Defaults defaults;
  ClassKind kind = ClassKind::plain;
};

constexpr std::string_view kEnd = "<|endoftext|>";
constexpr Defaults kLikeBert = {"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
constexpr Defaults kLikeRoberta = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"};
constexpr Defaults kLikeAlbert = {"[CLS]", "[SEP]", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"};
constexpr std::array kFamilies = {
    Family{"", "", {}},
    Family{"Bloom", "", {}},
    Family{"Cohere", "", {}},
    Family{"Bert", " ConvBert DistilBert Electra MobileBert bert convbert distilbert electra mobilebert nomic_bert ",
           kLikeBert},
    Family{"GPT2", " CodeGen codegen gpt2 gpt_neo gptj opt phi ", {kEnd, kEnd, kEnd}},
    Family{"Roberta", " Bart Longformer roberta bart longformer ", kLikeRoberta},
    Family{"XLMRoberta", " Camembert xlm-roberta camembert jina_embeddings_v3 ", kLikeRoberta},
    Family{"Qwen2", " qwen2 qwen2_moe qwen3 qwen3_moe ", {"", kEnd, kEnd, "", kEnd}},
    Family{"Llama", "", {"<s>", "</s>", "<unk>"}},
    Family{"Gemma", " gemma gemma2 gemma3 gemma3_text ", {"<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"}},
    Family{"T5", " MT5 t5 mt5 ", {"", "</s>", "<unk>", "", "<pad>"}},
    Family{"GPTNeoX", " gpt_neox olmo ", {kEnd, kEnd, kEnd, "", "<|padding|>"}},
    Family{"MPNet", " mpnet ", {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"}},
    Family{
        "Deberta", " DebertaV2 deberta deberta-v2 ", {"[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"}},
    Family{"Esm", " esm ", {"", "<eos>", "<unk>", "", "<pad>", "<cls>", "<mask>"}, ClassKind::python},
    Family{"BioGpt", " biogpt ", {"<s>", "</s>", "<unk>", "</s>", "<pad>"}, ClassKind::python},
    Family{"CTRL", " ctrl ", {"", "", "<unk>"}, ClassKind::python},
    Family{"XLM",
           " Flaubert xlm flaubert ",
           {"<s>", "", "<unk>", "</s>", "<pad>", "</s>", "<special1>"},
           ClassKind::python},
    Family{"BlenderbotSmall",
           " blenderbot-small ",
           {"__start__", "__end__", "__unk__", "", "__null__"},
           ClassKind::python},
    Family{"BertJapanese", " Tapas tapas ", kLikeBert, ClassKind::python},
    Family{"CLIP", " clip clip_text_model ", {"<|startoftext|>", kEnd, kEnd, "", kEnd}, ClassKind::with_logic},
    Family{"Albert", " albert ", kLikeAlbert},
    Family{"Barthez", "", kLikeRoberta},
    Family{"BigBird", " big_bird ", {"<s>", "</s>", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"}},
    Family{"Blenderbot", " blenderbot ", kLikeRoberta},
    Family{"FNet", " fnet ", kLikeAlbert},
    Family{"Pegasus", " pegasus ", {"", "</s>", "<unk>", "", "<pad>", "", "<mask_2>"}},
    Family{"Qwen3_5", "", {"", kEnd, kEnd, "", kEnd}},
    Family{"Reformer", " reformer ", {"", "</s>", "<unk>"}},
    Family{"RemBert", " rembert ", kLikeAlbert},
    Family{"XGLM", " xglm ", {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>"}},
    Family{"XLNet", " xlnet ", {"<s>", "</s>", "<unk>", "<sep>", "<pad>", "<cls>", "<mask>"}},
    Family{"MBart", " mbart ", {}, ClassKind::with_logic},
    Family{"Nllb", " nllb-moe ", {}, ClassKind::with_logic},
    Family{"Whisper", " whisper ", {}, ClassKind::with_logic},
};

/// Not `Checkpoint::config`: these files can list a great many tokens.
Json read_object(const Checkpoint& checkpoint, const std::string& file) {
  const auto text = checkpoint.text(file);
  if (!text) return Json::object();
  const bool non_finite = text->find(": Infinity") != std::string::npos || text->find(": NaN") != std::string::npos;
  auto value = non_finite ? Json(parse_config(*text, file)) : parse_json(*text, file);
  if (!value.is_object()) fail(ErrorKind::damaged, file, " must hold a JSON object, not ", value.type_name(), ".");
  return value;
}

template <class Object>
std::string text_at(const Object& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->template get<std::string>() : "";
}

std::string family_of(const Json& settings, const Checkpoint& checkpoint) {
  auto name = text_at(settings, "tokenizer_class");
  if (name.empty()) name = text_at(checkpoint.config(), "tokenizer_class");
  const bool by_class = !name.empty();
  name = by_class ? name.substr(0, name.rfind("Tokenizer")) : text_at(checkpoint.config(), "model_type");
  for (const auto& family : kFamilies) {
    if (family.aliases.find(" " + name + " ") != std::string_view::npos) return std::string(family.name);
  }
  return by_class ? name : "";
}

/// A token is given by its text, or by an object with its flags.
AddedToken read_token(const Json& value, const std::string& key, bool special) {
  if (value.is_string()) return {.content = value.get<std::string>(), .special = true};
  if (!value.is_object() || text_at(value, "content").empty()) {
    fail(ErrorKind::damaged, "The tokenizer's config has ", in_quotes(dump_json(value)), " in ", in_quotes(key),
         ", where a token's text, or an object with its content, is expected.");
  }
  const auto flag = [&](const char* name, bool otherwise) {
    return value.contains(name) ? value[name] == true : otherwise;
  };
  special = special || flag("special", false);
  return {.content = text_at(value, "content"),
          .single_word = flag("single_word", false),
          .lstrip = flag("lstrip", false),
          .rstrip = flag("rstrip", false),
          .normalized = flag("normalized", !special),
          .special = special};
}

}  // namespace

TokenizerConfig::TokenizerConfig(const Checkpoint& checkpoint)
    : settings_(read_object(checkpoint, kTokenizerConfigFile)),
      legacy_added_(Json::object()),
      family_(family_of(settings_, checkpoint)) {
  if (settings_.contains("added_tokens_decoder")) return;
  settings_.update(read_object(checkpoint, "special_tokens_map.json"));
  legacy_added_ = read_object(checkpoint, "added_tokens.json");
}

ClassKind TokenizerConfig::kind() const {
  const auto family = std::ranges::find(kFamilies, family_, &Family::name);
  return family == kFamilies.end() ? ClassKind::with_logic : family->kind;
}

std::optional<bool> TokenizerConfig::flag(const std::string& key) const {
  const auto found = settings_.find(key);
  return found != settings_.end() && found->is_boolean() ? std::optional(found->get<bool>()) : std::nullopt;
}

std::optional<AddedToken> TokenizerConfig::role_token(std::size_t role) const {
  const auto key = concat(kRoles[role], "_token");
  if (const auto found = settings_.find(key); found != settings_.end()) {
    if (found->is_null() || (found->is_string() && found->get_ref<const std::string&>().empty())) return std::nullopt;
    return read_token(*found, key, true);
  }
  const auto family = std::ranges::find(kFamilies, family_, &Family::name);
  if (family == kFamilies.end() || family->defaults[role].empty()) return std::nullopt;
  return AddedToken{.content = std::string(family->defaults[role]), .special = true};
}

std::map<std::string, std::string> TokenizerConfig::roles() const {
  std::map<std::string, std::string> roles;
  for (std::size_t role = 0; role < kRoles.size(); ++role) {
    if (const auto token = role_token(role)) roles[kRoles[role]] = token->content;
  }
  return roles;
}

std::vector<AddedToken> TokenizerConfig::special_tokens() const {
  std::vector<AddedToken> tokens;
  for (std::size_t role = 0; role < kRoles.size(); ++role) {
    if (const auto token = role_token(role)) tokens.push_back(*token);
  }
  for (const auto& [key, value] : settings_.items()) {
    if (key.ends_with("_token") && value.is_string()) tokens.push_back(read_token(value, key, true));
  }
  for (const std::string key : {"extra_special_tokens", "additional_special_tokens"}) {
    if (!settings_.contains(key)) continue;
    for (const auto& value : settings_[key]) tokens.push_back(read_token(value, key, true));
  }
  return tokens;
}

void TokenizerConfig::add_tokens_to(TokenizerSpec& spec) const {
  const auto specials = special_tokens();
  std::unordered_set<std::string> special_texts;
  for (const auto& token : specials) special_texts.insert(token.content);
  std::unordered_set<std::string> present;
  for (const auto& token : spec.added_tokens) present.insert(token.content);

  std::vector<AddedToken> listed;
  if (const auto decoder = settings_.find("added_tokens_decoder"); decoder != settings_.end()) {
    for (const auto& [id, value] : decoder->items()) {
      auto& token = listed.emplace_back(read_token(value, "added_tokens_decoder", false));
      if (std::from_chars(id.data(), id.data() + id.size(), token.id).ec != std::errc{}) {
        fail(ErrorKind::damaged, "tokenizer_config.json has ", in_quotes(id), " as an id in added_tokens_decoder.");
      }
    }
  }
  for (const auto& [text, id] : legacy_added_.items()) {
    if (!id.is_number_unsigned()) fail(ErrorKind::damaged, "added_tokens.json gives ", in_quotes(text), " no id.");
    if (present.contains(text)) continue;
    const bool special = special_texts.contains(text);
    listed.push_back({.id = id.get<std::int64_t>(), .content = text, .normalized = !special, .special = special});
  }
  std::ranges::stable_sort(listed, {}, &AddedToken::id);

  for (auto& token : listed) {
    present.insert(token.content);
    spec.added_tokens.push_back(std::move(token));
  }
  for (const auto& token : specials) {
    if (present.insert(token.content).second) spec.added_tokens.push_back(token);
  }
  spec.renumber_added_tokens();
}

}  // namespace tokengraft
