#include "tokengraft/surgery/add_tokens.h"

#include <algorithm>
#include <utility>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/boundary_ids.h"

#include "apply/token_references.h"
#include "codes/code_tokens.h"
#include "plan/add/token_requests.h"
#include "plan/add/tokenizer_editor.h"
#include "plan/add/vector_rows.h"
#include "plan/growth.h"
#include "plan/round_trip.h"

namespace tokengraft {
namespace {

/// Jinja that writes what the tokenizer puts before a text. It puts nothing before a chat, which is the template's job.
std::string start_of_text(const Vocabulary& vocabulary) {
  const std::optional<Tokenizer> tokenizer(*vocabulary.tokenizer);
  std::string jinja;
  for (const auto id : leading_ids(tokenizer)) {
    const std::string token(tokenizer->token_of(id).value_or(""));
    const bool is_bos = vocabulary.roles.contains("bos") && vocabulary.roles.at("bos") == token;
    jinja += concat("{{- ", is_bos ? "bos_token" : Json(token).dump(), " -}}\n");
  }
  return jinja;
}

/// `options`, with a new chat template's start, and with the roles that it writes and the model lacks.
AddTokensOptions with_fitted_template(AddTokensOptions options, const Vocabulary& vocabulary) {
  if (!options.chat_template) return options;
  auto& chat = *options.chat_template;
  if (chat.starts_as_text) chat.sources.at("default").insert(0, start_of_text(vocabulary));
  for (const std::string role : {"bos", "eos"}) {
    if (vocabulary.roles.contains(role) || options.roles.contains(role) ||
        chat.sources.at("default").find(role + "_token") == std::string::npos)
      continue;
    if (!chat.roles.contains(role))
      fail(ErrorKind::mismatch, "The chat template writes ", role,
           "_token, and the model has none. Add one with `roles` ", role, "=TOKEN.");
    options.roles[role] = chat.roles.at(role);
  }
  return options;
}

/// One call of `add_tokens`.
class Addition {
 public:
  Addition(const Vocabulary& vocabulary, const AddTokensOptions& options)
      : vocabulary_(vocabulary),
        options_(options),
        editor_(*vocabulary.tokenizer),
        is_gguf_(vocabulary.model && vocabulary.model->gguf) {
    if (is_gguf_ && options.single_word)
      fail(ErrorKind::unsupported, "A GGUF file has no way to keep a token out of words. Drop `single_word`.");
    if (is_gguf_) return;
    // T5's kind, whose class any edit may have to leave.
    if (vocabulary.tokenizer->pipeline["model"]["type"] == "Unigram") take_class_stages();
    spaces_markers_ = vocabulary.binding_class.empty() && spaces_out_markers(editor_.update().spec);
  }

  void rename(const std::string& from, const std::string& to) {
    require_valid_token(to);
    if (options_.renames.contains(to))
      fail(ErrorKind::usage, in_quotes(to), " is both renamed and a new name. Rename in two steps.");
    renamed_.push_back(editor_.rename(from, to, options_.special));
    spelled_anew_.push_back(to);
  }

  void add(const TokenRequest& request) {
    const auto& text = request.text;
    if (const auto id = request.special ? editor_.find(text) : editor_.encoded_as(text)) {
      if (request.special) editor_.make_special(text);
      return note_existing(request, *id);
    }
    // Only words may be changed by the normalizer: it could turn a marker or a line end into a plain space, or nothing.
    const bool reads_as_word = !request.special && !request.is_marker && is_word(text);
    const bool word = reads_as_word && (!is_gguf_ || vocabulary_.tokenizer->pipeline["model"]["type"] == "WordPiece");
    if (word && !words_) prepare_for_words();
    if (reads_as_word && !word) add_as_written(text);
    AddedToken token{
        .content = text, .single_word = options_.single_word, .normalized = word, .special = request.special};
    if (word) token.single_word = !options_.inside_words && words_->can_be_whole;
    if (word && !options_.inside_words && !words_->can_be_whole) loose_.push_back(text);
    if (!word && !options_.inside_words && text.size() > 1 && text.front() == ' ' && is_word(text.substr(1)))
      loose_.push_back(text);
    const auto entry = editor_.find(text);
    const bool merges = entry && spells_a_byte(text);
    if (entry && !merges && !respell_around_entry(token, *entry)) return note_existing(request, *entry);

    // Tokens with a role, and a chat template's, are spaced as the model's own markers are.
    const bool respaced = !word && !merges && !request.may_exist && spaces_markers_;
    if (respaced && markers_.empty())
      editor_.update().pipeline_changed |= move_space_into_normalizer(editor_.update().spec);
    token.normalized = token.normalized || respaced;
    const auto id = merges ? editor_.add_as_merge(text) : editor_.add(token);
    added_.emplace_back(text, id);
    const auto description = options_.descriptions.find(text);
    fresh_.push_back({id, text, request.special || request.is_marker ? TokenKind::special : TokenKind::added,
                      description == options_.descriptions.end() ? "" : description->second});
    if (request.vector >= 0) vector_of_[id] = request.vector;
    if (request.code >= 0) code_of_[id] = request.code;
    if (merges) return;
    spelled_anew_.push_back(text);
    if (respaced) markers_.push_back(text);
    if (word && words_->need_sparing) prefixed_words_.push_back(text);
  }

  VocabEdit plan() && {
    auto& update = editor_.update();
    if (!known_.empty()) warn(concat("Already in the vocabulary, so given no new row: ", some_of(known_), "."));
    if (!loose_.empty()) {
      warn(concat(
          "These take the space before them, so they also match at the start of longer words: ", some_of(loose_), "."));
    }
    if (!written_.empty()) {
      warn(concat("In a GGUF file an added token matches wherever its text occurs, so these also cut longer words: ",
                  some_of(written_), ". 'tokengraft extend' learns tokens that respect words."));
    }
    update.pipeline_changed |= mend_byte_level_decoder(update.spec, spelled_anew_);
    if (!prefixed_words_.empty()) mend_prefixed_words(update.spec, prefixed_words_, !options_.inside_words);
    if (!markers_.empty()) mend_marker_spacing(update.spec, markers_);
    update.pipeline_changed |= !markers_.empty() || !prefixed_words_.empty();
    if (update.pipeline_changed && !vocabulary_.binding_class.empty()) refuse_for_class();
    give_roles();
    if (options_.chat_template) update.chat_templates = options_.chat_template->sources;
    std::ranges::stable_sort(update.spec.added_tokens, {}, &AddedToken::id);

    const auto count = std::ssize(added_);
    const auto seed = options_.init.seed;
    auto recipe = vector_rows({options_.vectors, std::move(vector_of_)}, seed, vocabulary_.model,
                              make_initializer(vocabulary_, options_.init, std::move(fresh_)));
    if (options_.codes && options_.init.is("auto")) {
      recipe = vector_rows({code_layout(*options_.codes, seed), std::move(code_of_), VectorUse::layout}, seed,
                           vocabulary_.model, std::move(recipe));
    }
    auto edit =
        plan_new_tokens(vocabulary_, std::move(update), std::move(added_), options_.multiple_of, std::move(recipe));
    for (const auto id : renamed_) edit.untrained.push_back(placed_id(vocabulary_, count, id));
    for (const auto& [text, id] : existing_) edit.existing.emplace_back(text, placed_id(vocabulary_, count, id));
    std::ranges::sort(edit.untrained);
    edit.untrained.erase(std::ranges::unique(edit.untrained).begin(), edit.untrained.end());
    if (options_.init.donor) edit.sources.push_back(options_.init.donor->path);
    if (options_.codes) std::ranges::copy(options_.codes->sources, std::back_inserter(edit.sources));
    if (options_.chat_template && !options_.chat_template->path.empty())
      edit.sources.push_back(options_.chat_template->path);
    return edit;
  }

 private:
  /// So that old text keeps the ids that transformers gave it, whichever class runs the result.
  void take_class_stages() {
    auto& spec = editor_.update().spec;
    if (std::exchange(has_class_stages_, true)) return;
    if (vocabulary_.class_stages.contains("pre_tokenizer") && find_step(spec, "decoder", "ByteLevel") == nullptr)
      spec.pipeline.update(vocabulary_.class_stages);
  }

  [[noreturn]] void refuse_for_class() const {
    const auto garbled = std::ranges::find_if(spelled_anew_, reads_as_other_bytes);
    const bool garbles =
        garbled != spelled_anew_.end() && find_step(*vocabulary_.tokenizer, "decoder", "ByteLevel") != nullptr;
    fail(ErrorKind::unsupported, "transformers builds this tokenizer as ", printable(vocabulary_.binding_class),
         ", which would ",
         garbles ? "garble " + in_quotes(*garbled) : std::string("change the spaces around an added word"),
         ". The generic class lacks its other features, so it cannot stand in. Learn words with 'tokengraft extend'",
         garbles ? ", or add them with a space before them." : ".");
  }

  /// A word for a GGUF file, which has no place for the steps that would match it whole and keep its spaces.
  void add_as_written(const std::string& word) {
    if (editor_.find(word) && find_step(*vocabulary_.tokenizer, "decoder", "ByteLevel") == nullptr) refuse_piece(word);
    if (!options_.inside_words) written_.push_back(word);
  }

  [[noreturn]] static void refuse_piece(const std::string& text) {
    fail(ErrorKind::unsupported, in_quotes(text),
         " is a piece inside words here, so it cannot be added as a word. Learn it with 'tokengraft extend' instead.");
  }

  void prepare_for_words() {
    take_class_stages();
    words_ = mend_word_spacing(editor_.update().spec, !options_.inside_words);
    editor_.update().pipeline_changed |= words_->changed;
  }

  void note_existing(const TokenRequest& request, std::int64_t id) {
    if (request.code >= 0) {
      fail(ErrorKind::usage, in_quotes(request.text), " is token ", id,
           " already, and would stand for something else in these codes. Add them to a model that has no codes yet.");
    }
    if (request.vector >= 0 || options_.descriptions.contains(request.text)) {
      fail(ErrorKind::usage, in_quotes(request.text), " is token ", id, " already, so its row would not start from ",
           request.vector >= 0 ? "its vector" : "its description", ". Choose another text, or leave it out.");
    }
    existing_.emplace_back(request.text, id);
    if (!request.may_exist) known_.push_back(request.text);
  }

  /// In a byte-level vocabulary "É" is how the byte C9 is written, and an added "É" would get that byte's id.
  bool spells_a_byte(const std::string& text) {
    return find_step(editor_.update().spec, "decoder", "ByteLevel") != nullptr && text.size() == 2 &&
           reads_as_other_bytes(text) && !is_utf8(*from_byte_level(text)) &&
           editor_.find(to_byte_level(text)) == std::nullopt;
  }

  /// An entry is spelled as `token` is, but the text does not encode as it, and an added token would get its id.
  /// Returns whether `token` now has a spelling that is free. If not, the entry stands for it.
  bool respell_around_entry(AddedToken& token, std::int64_t id) {
    const auto& text = token.content;
    const auto& spec = editor_.update().spec;
    if (find_step(spec, "decoder", "ByteLevel") != nullptr && reads_as_other_bytes(text)) {
      if (is_utf8(*from_byte_level(text))) return false;  // As "Ġthe", it was given in the vocabulary's spelling.
      fail(ErrorKind::unsupported, in_quotes(text),
           " spells other bytes in this byte-level vocabulary, so it cannot be added. ",
           "Learn it with 'tokengraft extend' instead.");
    }
    if (text.starts_with("▁") || text.starts_with("##")) return false;
    if (token.normalized && words_->take_their_space) {
      if (!words_->ignores_second_mark || editor_.find("▁" + text)) refuse_piece(text);
      token.content.insert(0, "▁");
      return true;
    }
    token.id = id;
    token.normalized = false;
    editor_.list(token);
    return false;
  }

  void give_roles() {
    auto& update = editor_.update();
    const auto token_of = [&](const std::string& role) {
      const auto old = vocabulary_.roles.contains(role) ? vocabulary_.roles.at(role) : "";
      return options_.renames.contains(old) ? options_.renames.at(old) : old;
    };
    update.roles = options_.roles;
    for (const auto& [role, token] : options_.roles) {
      point_role_at(update.spec, role, token_of(role), editor_.make_special(token));
      // Classes such as RoBERTa's frame a text with these, which were the same token.
      const std::string twin = role == "eos" ? "sep" : role == "bos" ? "cls" : "";
      if (!token_of(twin).empty() && token_of(twin) == token_of(role)) update.roles[twin] = token;
    }
  }

  const Vocabulary& vocabulary_;
  const AddTokensOptions& options_;
  TokenizerEditor editor_;
  bool is_gguf_;  ///< Then the steps of the pipeline cannot change.
  bool has_class_stages_ = false;
  bool spaces_markers_ = false;
  std::optional<WordSpacing> words_;
  VocabEdit::TokenIds added_;
  VocabEdit::TokenIds existing_;
  std::vector<NewToken> fresh_;
  std::map<std::int64_t, std::int64_t> vector_of_;
  std::map<std::int64_t, std::int64_t> code_of_;
  std::vector<std::int64_t> renamed_;
  std::vector<std::string> spelled_anew_;
  std::vector<std::string> markers_;
  std::vector<std::string> prefixed_words_;
  std::vector<std::string> known_;
  std::vector<std::string> loose_;
  std::vector<std::string> written_;
};

}  // namespace

VocabEdit add_tokens(const Vocabulary& vocabulary, const std::vector<std::string>& tokens,
                     const AddTokensOptions& given) {
  if (!vocabulary.tokenizer)
    fail(ErrorKind::not_found, "The model has no tokenizer to add tokens to. Use 'resize' to add rows alone.");
  if (given.single_word && given.inside_words)
    fail(ErrorKind::usage, "`single_word` and `inside_words` say opposite things. Drop one.");
  const auto options = with_fitted_template(given, vocabulary);
  const auto requests = token_requests(tokens, options);
  if (requests.empty() && options.renames.empty() && !options.chat_template)
    fail(ErrorKind::usage, "No tokens were given. Pass `tokens`, `ranges` or `codes`.");
  Addition addition(vocabulary, options);
  for (const auto& [from, to] : options.renames) addition.rename(from, to);
  for (const auto& request : requests) addition.add(request);
  return std::move(addition).plan();
}

VocabEdit add_tokens(const Checkpoint& base, const std::vector<std::string>& tokens, const AddTokensOptions& options) {
  return add_tokens(Vocabulary::of(base), tokens, options);
}

}  // namespace tokengraft
