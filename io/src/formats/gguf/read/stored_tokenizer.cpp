#include "formats/gguf/read/stored_tokenizer.h"

#include <algorithm>
#include <cmath>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/string_index.h"
#include "tokengraft/core/utf8.h"

#include "folder/tokenizer/sentencepiece_spec.h"
#include "folder/tokenizer/tokenizer_class.h"
#include "formats/gguf/pre_tokenizers.h"
#include "formats/gguf/token_rules.h"

namespace tokengraft {
namespace {

constexpr std::string_view kSpaceMark = "▁";

/// SentencePiece's own pieces have at most 16 characters. Every cut of a piece is tried, which a long one makes dear.
constexpr std::size_t kLongestPiece = 256;

std::string ggml_key(std::string_view name) { return concat("tokenizer.ggml.", name); }

OrderedJson bare_step(const char* type) { return {{"type", type}}; }

class TokenizerReader {
 public:
  TokenizerReader(const GgufHeader& header, std::string model) : header_(header), model_(std::move(model)) {}

  StoredTokenizer read() && {
    read_tokens();
    read_ids();
    list_tokens();
    read_ends();
    if (model_ == "gpt2") read_byte_level();
    if (model_ == "llama" || model_ == "gemma4") read_byte_fallback();
    if (model_ == "bert") read_word_pieces();
    if (model_ == "t5") read_unigram();
    apply_name_hints();
    result_.spec = std::move(spec_);
    return std::move(result_);
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorKind::damaged, header_.what, " has a damaged tokenizer: ", parts..., ".");
  }

  [[nodiscard]] bool flag(std::string_view name, bool fallback) const {
    return header_.flag(ggml_key(name)).value_or(fallback);
  }

  [[nodiscard]] bool is_added(std::int64_t id) const {
    return types_[id] == kControl || types_[id] == kUserDefined || types_[id] == kUnknown;
  }

  /// llama.cpp marks the start of a word, where WordPiece marks the rest.
  [[nodiscard]] std::string spelling(std::string_view text, std::int64_t id) const {
    if (text.empty()) return concat("[EMPTY_", id, ']');
    if (model_ != "bert" || is_added(id) || (text.starts_with('[') && text.ends_with(']'))) return std::string(text);
    return text.starts_with(kSpaceMark) && text != kSpaceMark ? std::string(text.substr(kSpaceMark.size()))
                                                              : concat("##", text);
  }

  void read_tokens() {
    auto texts = header_.texts(ggml_key("tokens"));
    types_ = header_.integers(ggml_key("token_type"));
    scores_ = header_.numbers(ggml_key("scores"));
    if (types_.empty()) types_.assign(texts.size(), kNormal);
    if (scores_.empty()) scores_.assign(texts.size(), 0);
    if (types_.size() < texts.size() || scores_.size() < texts.size())
      refuse("it has ", texts.size(), " tokens, but ", types_.size(), " types and ", scores_.size(), " scores");
    if (std::ranges::any_of(scores_, [](double score) { return !std::isfinite(score); }))
      refuse("a score is not finite");
    // What stands for a spare row. The first converters did not mark it as unused.
    while (!texts.empty() && texts.back().starts_with(concat("[PAD", texts.size() - 1, ']')) &&
           types_[texts.size() - 1] != kControl)
      texts.pop_back();
    if (texts.empty()) refuse("it has no tokens");
    tokens_.reserve(texts.size());
    id_of_ = StringIndex(texts.size());
    for (std::int64_t id = 0; id < std::ssize(texts); ++id) {
      if (!is_utf8(texts[id])) refuse("token ", id, " is not UTF-8");
      if (types_[id] == kNormal && texts[id].starts_with('<') && stops_by_name(texts[id])) types_[id] = kControl;
      const auto first = id_of_.find(tokens_.emplace_back(spelling(texts[id], id)));
      if (first != kAbsent) refuse("tokens ", first, " and ", id, " are both ", in_quotes(texts[id]));
      id_of_.set(tokens_.back(), static_cast<std::int32_t>(id));
    }
  }

  /// llama.cpp passes over an id that is out of range.
  [[nodiscard]] std::int64_t id_at(const char* role, std::int64_t fallback = -1) const {
    const auto id = header_.integer(key_of_role(role)).value_or(-1);
    return id >= 0 && id < std::ssize(tokens_) ? id : fallback < std::ssize(tokens_) ? fallback : -1;
  }

  void read_ids() {
    auto usual = assumed_ids(model_);
    if (model_ == "bert") usual["bos"] = id_at("cls", usual["bos"]);
    for (const char* role : {"bos", "eos", "unk", "pad", "sep", "cls", "mask"}) {
      const auto id = id_at(role, usual.contains(role) ? usual.at(role) : -1);
      if (id < 0) continue;
      result_.ids[role] = id;
      // A role would make any other token special, and so change how text is cut.
      if (is_added(id)) result_.roles[role] = tokens_[id];
    }
    if (model_ == "bert" && result_.roles.contains("bos")) result_.roles["cls"] = result_.roles.at("bos");
  }

  /// Gemma has HTML's </s> as a user-defined token, which ends nothing.
  void read_ends() {
    auto& ends = result_.end_ids;
    const auto stop_on = [&](std::int64_t id) {
      if (id >= 0 && std::ranges::count(ends, id) == 0) ends.push_back(id);
    };
    for (const auto id : {id_in("eos").value_or(-1), id_at("eot"), id_at("eom")}) stop_on(id);
    for (const auto& token : spec_.added_tokens) {
      if (token.special ? stops_among(token.content, spec_.added_tokens) : stops_by_name(token.content))
        stop_on(token.id);
    }
  }

  [[nodiscard]] std::optional<std::int64_t> id_in(const char* role) const {
    return result_.ids.contains(role) ? std::optional(result_.ids.at(role)) : std::nullopt;
  }

  /// Added tokens that follow all the others are no part of the model's vocabulary, as in most tokenizer.json files.
  void list_tokens() {
    auto own = std::ssize(tokens_);
    while (own > 0 && is_added(own - 1) && (id_in("unk") != own - 1 || model_ == "gpt2")) --own;
    spec_.vocab.reserve(own);
    for (std::int64_t id = 0; id < std::ssize(tokens_); ++id) {
      if (id < own) spec_.vocab.push_back({tokens_[id], id, model_ == "t5" ? scores_[id] : 0});
      if (!is_added(id)) continue;
      const bool has_role = std::ranges::any_of(result_.ids, [&](const auto& role) { return role.second == id; });
      spec_.added_tokens.push_back(
          {.id = id, .content = tokens_[id], .special = types_[id] != kUserDefined || has_role});
    }
  }

  [[nodiscard]] bool is_piece(std::string_view text) const {
    const auto found = id_of_.find(text);
    return found != kAbsent && found < std::ssize(spec_.vocab);
  }

  /// A merge of tokens that the vocabulary lacks is left out, as tokenizers would refuse it.
  void read_merges() {
    const auto merges = header_.texts(ggml_key("merges"));
    spec_.merges.reserve(merges.size());
    std::string joined;
    for (const auto merge : merges) {
      const auto gap = merge.find(' ', 1);
      if (gap == std::string_view::npos) continue;
      const auto left = merge.substr(0, gap);
      const auto right = merge.substr(gap + 1);
      if (is_piece(left) && is_piece(right) && is_piece(joined.assign(left).append(right)))
        spec_.merges.emplace_back(left, right);
    }
  }

  /// SentencePiece joins the neighbours that make the piece with the highest score, and the leftmost among equals. So
  /// every cut of a piece into two is a merge, and among equals a long left part, which has grown from the left, goes
  /// first.
  void derive_merges_from_scores() {
    std::vector<std::pair<const VocabEntry*, std::size_t>> cuts;
    for (const auto& entry : spec_.vocab) {
      const std::string_view text = entry.text;
      if (types_[entry.id] == kByte || types_[entry.id] == kControl || text.size() > kLongestPiece) continue;
      for (auto cut = first_character(text).size; cut < text.size(); cut += first_character(text.substr(cut)).size) {
        if (is_piece(text.substr(0, cut)) && is_piece(text.substr(cut))) cuts.emplace_back(&entry, cut);
      }
    }
    std::ranges::stable_sort(cuts, std::greater(), [&](const auto& cut) {
      return std::tuple(scores_[cut.first->id], cut.second, cut.first->text.size());
    });
    spec_.merges.reserve(cuts.size());
    for (const auto& [entry, cut] : cuts)
      spec_.merges.emplace_back(entry->text.substr(0, cut), entry->text.substr(cut));
  }

  void set_frame(std::optional<std::int64_t> before, std::optional<std::int64_t> after, bool repeats_before = true) {
    if (!before && !after) return;
    const auto token = [&](std::optional<std::int64_t> id) {
      return id ? std::optional(AddedToken{.id = *id, .content = tokens_[*id]}) : std::nullopt;
    };
    spec_.pipeline["post_processor"] = framing_step(token(before), token(after), repeats_before);
  }

  void set_frame_by_flags(bool adds_start, bool adds_end) {
    set_frame(flag("add_bos_token", adds_start) || model_ == "gemma4" ? id_in("bos") : std::nullopt,
              flag("add_eos_token", adds_end) ? id_in("eos") : std::nullopt);
  }

  [[nodiscard]] OrderedJson unknown_token() const {
    return id_in("unk") ? OrderedJson(tokens_[*id_in("unk")]) : OrderedJson();
  }

  void read_byte_level() {
    read_merges();
    const auto name = header_.text(ggml_key("pre")).value_or("default");
    const auto& known = gguf_pre_tokenizers();
    const auto way =
        std::ranges::find_if(known, [&](const auto& one) { return std::ranges::count(one.names, name) > 0; });
    const bool is_known = way != known.end();
    spec_.pipeline = pipeline_around({{"type", "BPE"}, {"ignore_merges", is_known && way->whole_words}});
    const auto bytes = known.front().steps.back();
    set_steps(spec_, "pre_tokenizer",
              is_known ? way->steps : OrderedJson::array({{{"type", "LlamaCpp"}, {"name", printable(name)}}, bytes}));
    spec_.pipeline["decoder"] = bytes;
    set_frame_by_flags(is_known && way->adds_start, false);
    if (!is_known)
      result_.refusal = concat("Its pre-tokenizer, ", in_quotes(name), ", is not one that tokengraft knows.");
    if (name == "default") {
      warn(concat(header_.what,
                  " names no pre-tokenizer. Text is split by llama.cpp's default, which may not be how the model was "
                  "trained."));
    }
  }

  void read_byte_fallback() {
    model_ == "llama" ? derive_merges_from_scores() : read_merges();
    spec_.pipeline =
        pipeline_around({{"type", "BPE"}, {"unk_token", unknown_token()}, {"fuse_unk", true}, {"byte_fallback", true}});
    auto steps = OrderedJson::array({replace_step("String", " ", "▁")});
    auto decoders =
        OrderedJson::array({replace_step("String", "▁", " "), bare_step("ByteFallback"), bare_step("Fuse")});
    if (model_ == "llama" && flag("add_space_prefix", true)) {
      steps.insert(steps.begin(), OrderedJson{{"type", "Prepend"}, {"prepend", "▁"}});
      decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
    }
    set_steps(spec_, "normalizer", steps);
    set_steps(spec_, "decoder", decoders);
    set_frame_by_flags(true, false);
  }

  void read_word_pieces() {
    if (!id_in("unk")) refuse("it names no unknown token");
    spec_.pipeline = pipeline_around({{"type", "WordPiece"},
                                      {"unk_token", unknown_token()},
                                      {"continuing_subword_prefix", "##"},
                                      {"max_input_chars_per_word", 1000}});
    const bool lowers = flag("normalizer.lowercase", true);
    spec_.pipeline["normalizer"] = {{"type", "BertNormalizer"},
                                    {"clean_text", true},
                                    {"handle_chinese_chars", true},
                                    {"strip_accents", flag("normalizer.strip_accents", lowers)},
                                    {"lowercase", lowers}};
    spec_.pipeline["pre_tokenizer"] = bare_step("BertPreTokenizer");
    spec_.pipeline["decoder"] = {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}};
    set_frame(id_in("bos"), id_in("sep"), /*repeats_before=*/false);
  }

  void read_unigram() {
    spec_.pipeline = pipeline_around({{"type", "Unigram"},
                                      {"unk_id", id_in("unk") ? OrderedJson(*id_in("unk")) : OrderedJson()},
                                      {"byte_fallback", false}});
    if (const auto* map = header_.key(ggml_key("precompiled_charsmap")); map != nullptr && map->count > 0)
      spec_.pipeline["normalizer"] = character_map_step(map->items);
    const auto marking = metaspace_step(flag("add_space_prefix", false) ? "always" : "never", true);
    set_steps(spec_, "pre_tokenizer",
              flag("remove_extra_whitespaces", false) ? OrderedJson::array({bare_step("WhitespaceSplit"), marking})
                                                      : OrderedJson::array({marking}));
    spec_.pipeline["decoder"] = marking;
    set_frame_by_flags(false, true);
  }

  /// llama.cpp learns from the model's name which tokens swallow the spaces beside them.
  void apply_name_hints() {
    const auto name = lower_case(header_.text("general.name").value_or(""));
    for (auto& token : spec_.added_tokens) {
      const auto& text = token.content;
      token.rstrip = is_named_phi3(name) && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
      token.lstrip = text == "[MASK]" && name.find("modern-bert") != std::string::npos;
    }
  }

  const GgufHeader& header_;
  std::string model_;
  std::vector<std::string> tokens_;
  std::vector<std::int64_t> types_;
  std::vector<double> scores_;
  StringIndex id_of_;
  TokenizerSpec spec_;
  StoredTokenizer result_;
};

}  // namespace

StoredTokenizer read_stored_tokenizer(const GgufHeader& header) {
  const auto model = header.text(ggml_key("model")).value_or("none");
  if (model == "none" || model == "no_vocab") return {};
  if (model != "gpt2" && model != "llama" && model != "gemma4" && model != "bert" && model != "t5")
    return {.refusal = concat("Its tokenizer is of the kind ", in_quotes(model),
                              ". Supported: bert, gemma4, gpt2, llama, t5.")};
  return TokenizerReader(header, model).read();
}

}  // namespace tokengraft
