#include "tokengraft/surgery/transplant.h"

#include <algorithm>
#include <set>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/tokenizer_files.h"

#include "apply/token_references.h"
#include "architectures/model_config.h"
#include "plan/draft_terms.h"
#include "plan/growth.h"
#include "plan/round_trip.h"
#include "plan/swap_files.h"
#include "plan/token_index.h"

namespace tokengraft {
namespace {

using Roles = std::map<std::string, std::string>;

/// The token with that role, or with the one that other families use for it.
const AddedToken* token_in_role(const TokenizerSpec& spec, const Roles& roles, const std::string& role) {
  static const Roles stand_ins = {{"bos", "cls"}, {"cls", "bos"}, {"eos", "sep"}, {"sep", "eos"}};
  auto text = roles.find(role);
  if (text == roles.end() && stand_ins.contains(role)) text = roles.find(stand_ins.at(role));
  if (text == roles.end()) return nullptr;
  const auto token = std::ranges::find(spec.added_tokens, text->second, &AddedToken::content);
  return token == spec.added_tokens.end() ? nullptr : &*token;
}

/// Whether a config can do without the id under `key`. A class that has CLS, SEP or a mask takes no null for it.
bool may_lapse(const std::string& key) {
  const bool is_required = key == "cls_token_id" || key == "sep_token_id" || key == "mask_token_id";
  return (is_role_id_key(key) && !is_required) || key.ends_with("suppress_tokens") || is_token_sequence_key(key);
}

/// Decides which old row each of the donor's tokens keeps.
class Graft {
 public:
  Graft(const Vocabulary& old, TokenizerUpdate donor)
      : update(std::move(donor)), old_(old), old_texts_(old.tokenizer->tokens_by_id()), theirs_(update.spec, kMaxRows) {
    kept.assign(update.spec.id_count(), VocabEdit::kFresh);
    const auto matches = TokenIndex(*old.tokenizer, old.rows).match(theirs_);
    for (std::size_t i = 0; i < matches.size(); ++i) {
      const auto id = theirs_.tokens()[i].id;
      kept[id] = matches[i];
      if (matches[i] >= 0) successors_[matches[i]] = id;
    }
    match_roles();
  }

  /// The id that does the work of an old token. If there is none, the token joins the vocabulary with its row.
  std::int64_t carry(std::int64_t old_id) {
    if (successors_.contains(old_id)) return successors_.at(old_id);
    const auto& text = old_texts_.at(old_id);
    if (const auto id = theirs_.find(text)) return successors_[old_id] = *id;
    return append(old_id);
  }

  /// The same, for a marker that must stay apart: one whose successor has another's row gets a token of its own.
  std::int64_t carry_apart(std::int64_t old_id) {
    const auto id = carry(old_id);
    const auto& text = old_texts_.at(old_id);
    if (kept[id] == old_id) return id;
    const auto same = theirs_.find(text);
    if (same && kept[*same] != old_id) return id;
    const auto own = same ? successors_[old_id] = *same : append(old_id);
    for (const auto& [role, token] : old_.roles) {
      if (token == text && added_text(own) != nullptr) update.roles[role] = text;
    }
    return own;
  }

  /// Puts the model's own tokens around a text, as it has learned to expect.
  void carry_frame() {
    auto steps = steps_of(update.spec, "post_processor");
    std::erase_if(steps.get_ref<OrderedJson::array_t&>(),
                  [](const OrderedJson& step) { return step["type"] != "ByteLevel"; });
    for (auto& step : steps_of(*old_.tokenizer, "post_processor")) {
      if (step["type"] == "ByteLevel") continue;
      std::map<std::string, std::string> texts;
      for_each_referenced_id(step, [&](OrderedJson& id) {
        if (id >= old_.token_rows()) return;
        const auto& text = old_texts_[id.get<std::size_t>()];
        id = carry_apart(id.get<std::int64_t>());
        if (const auto* now = added_text(id.get<std::int64_t>()); now != nullptr && *now != text) texts[text] = *now;
      });
      TokenizerSpec holder{
          .pipeline = {{"post_processor", std::move(step)}, {"padding", nullptr}, {"model", OrderedJson::object()}}};
      for (const auto& [from, to] : texts) respell_references(holder, from, to);
      steps.push_back(std::move(holder.pipeline["post_processor"]));
    }
    update.spec.pipeline["post_processor"] = nullptr;
    if (!steps.empty()) set_steps(update.spec, "post_processor", steps);
  }

  /// Carries those of `texts` that are added tokens, and notes a new text for each that has one.
  void carry_named(const std::set<std::string>& texts) {
    for (const auto& token : old_.tokenizer->added_tokens) {
      if (!texts.contains(token.content)) continue;
      if (token.id >= old_.rows) {  // It has no row to carry, but the configs that name it will still add it.
        if (!theirs_.find(token.content)) append(token.id);
        continue;
      }
      const auto* now = added_text(carry_apart(token.id));
      if (now != nullptr && *now != token.content) update.renames[token.content] = *now;
    }
  }

  /// Gives an old token the next id, with its row.
  std::int64_t append(std::int64_t old_id) {
    const auto& text = old_texts_.at(old_id);
    auto& spec = update.spec;
    const auto id = std::ssize(kept);
    if (spec.vocab.back().id >= std::ssize(spec.vocab)) spec.vocab.push_back({text, id});  // Ids with gaps.
    const auto& known = old_.tokenizer->added_tokens;
    const auto token = std::ranges::find(known, old_id, &AddedToken::id);
    spec.added_tokens.push_back(token == known.end() ? AddedToken{.content = text, .special = true} : *token);
    spec.added_tokens.back().id = id;
    mend_byte_level_decoder(spec, std::span(&text, 1));
    kept.push_back(old_id < old_.rows ? old_id : VocabEdit::kFresh);
    notify(concat("The model needs ", in_quotes(text), ", which the donor lacks. It stays, as token ", id, "."));
    return successors_[old_id] = id;
  }

  /// Makes the model's own templates write the tokens that take over from its markers.
  void carry_templates(ChatTemplates& templates) {
    const auto used = [&](const std::string& text) {
      return std::ranges::any_of(templates,
                                 [&](const auto& item) { return item.second.text.find(text) != std::string::npos; });
    };
    std::map<std::string, std::string> respellings;
    for (const auto& token : old_.tokenizer->added_tokens) {
      // A word or a run of spaces in a template may be part of its code.
      const bool marker = token.content.find_first_of("<[") != std::string::npos;
      const bool by_role = std::ranges::any_of(
          old_.roles, [&](const auto& role) { return role.second == token.content && used(role.first + "_token"); });
      if (token.id >= old_.rows || !((marker && used(token.content)) || by_role)) continue;
      const auto id = carry_apart(token.id);
      const auto* text = added_text(id);
      if (!marker || text == nullptr || *text == token.content) continue;
      if (text->find_first_of("'\"\\{}\n") != std::string::npos)
        fail(ErrorKind::unsupported, "Putting ", in_quotes(*text),
             " in the chat template could change its code. Give the donor a template.");
      respellings[token.content] = *text;
    }
    respell_templates(templates, respellings);
  }

  /// Gives each role that the donor lacks to the successor of the old token, if it has one.
  void carry_roles() {
    for (const auto& [role, text] : old_.roles) {
      const auto* token = token_in_role(*old_.tokenizer, old_.roles, role);
      if (update.roles.contains(role) || token == nullptr) continue;
      if (token->id < old_.rows && (role == "mask" || role == "bos" || role == "eos")) carry(token->id);
      if (const auto* successor = successors_.contains(token->id) ? added_text(successors_.at(token->id)) : nullptr)
        update.roles[role] = *successor;
    }
  }

  [[nodiscard]] const std::map<std::int64_t, std::int64_t>& successors() const { return successors_; }

  /// A second spelling of some bytes is left out. The tokenizer hardly uses it, and with the same row it would take
  /// half of the first one's probability.
  [[nodiscard]] std::vector<NewToken> fresh_tokens() const {
    auto tokens = theirs_.tokens();
    std::erase_if(tokens,
                  [&](const NewToken& token) { return kept[token.id] >= 0 || theirs_.find(token.text) != token.id; });
    return tokens;
  }

  TokenizerUpdate update;
  std::vector<std::int64_t> kept;

 private:
  [[nodiscard]] const std::string* added_text(std::int64_t id) const {
    const auto token = std::ranges::find(update.spec.added_tokens, id, &AddedToken::id);
    return token == update.spec.added_tokens.end() ? nullptr : &token->content;
  }

  /// Where one of the donor's tokens has several roles, the first decides.
  void match_roles() {
    std::set<std::int64_t> settled;
    std::set<std::int64_t> given;
    for (const std::string role : {"eos", "bos", "sep", "cls", "mask", "pad", "unk"}) {
      const auto* ours = token_in_role(*old_.tokenizer, old_.roles, role);
      const auto* theirs = token_in_role(update.spec, update.roles, role);
      if (ours == nullptr || theirs == nullptr || ours->id >= old_.rows) continue;
      const bool first_use = given.insert(ours->id).second;
      if (first_use && (!settled.contains(theirs->id) || role == "bos" || !successors_.contains(ours->id)))
        successors_[ours->id] = theirs->id;
      // Padding with the row of the end token would be its rival in the head.
      if ((first_use || role == "bos") && settled.insert(theirs->id).second) kept[theirs->id] = ours->id;
    }
  }

  const Vocabulary& old_;
  std::vector<std::string> old_texts_;
  TokenIndex theirs_;
  std::map<std::int64_t, std::int64_t> successors_;
};

/// The donor's end ids if its template is used, and every id that has the row of an old one.
std::vector<std::int64_t> end_ids(const Checkpoint& base, const Checkpoint& donor,
                                  const std::vector<std::int64_t>& kept) {
  auto ids =
      chat_template_sources(donor).empty() ? std::vector<std::int64_t>{} : boundary_ids(donor, std::nullopt).end_ids;
  std::erase_if(ids, [&](std::int64_t id) { return id >= std::ssize(kept); });
  const auto old = boundary_ids(base, std::nullopt).end_ids;
  for (std::int64_t id = 0; id < std::ssize(kept); ++id) {
    if (std::ranges::count(old, kept[id]) > 0) ids.push_back(id);
  }
  return ids;
}

/// Gives the donor's vocabulary all that the model needs of its own. Returns the chat templates to use.
ChatTemplates carry_needs(Graft& graft, const Vocabulary& old, const Checkpoint& base, const Checkpoint& donor) {
  graft.carry_frame();
  for (const auto& [key, id] : configured_token_ids(base)) {
    if (!may_lapse(key) && id < old.token_rows()) graft.carry(id);
  }
  graft.carry_named(tokens_named_beside_tokenizer(base));
  auto templates = chat_template_sources(donor);
  if (templates.empty()) graft.carry_templates(templates = chat_template_sources(base));
  graft.carry_roles();
  return templates;
}

/// Old ids to new ones for a draft, which reads only what its target gives it, and ends where that does.
std::map<std::int64_t, std::int64_t> draft_successors(const Graft& graft, const Vocabulary& old, const Checkpoint& base,
                                                      const DraftTerms& target) {
  auto successors = graft.successors();
  for (const auto& [key, id] : configured_token_ids(base)) {
    if (may_lapse(key) || id >= old.rows || successors.contains(id)) continue;
    fail(ErrorKind::unsupported, "The model needs a token that the donor lacks: its config gives ", printable(key),
         " as ", id,
         ". A draft can have only its target's tokens, so choose a model that reads and writes text alone.");
  }
  for (const auto id : boundary_ids(base, std::nullopt).end_ids) {
    if (successors.contains(id) && std::ranges::count(target.end_ids, successors.at(id)) == 0) successors.erase(id);
  }
  return successors;
}

/// Spells old ids as the new tokenizer would spell their text.
struct Respeller {
  TokenizerSpec old_spec;
  TokenizerSpec new_spec;
  std::map<std::int64_t, std::int64_t> successors;

  std::vector<std::int64_t> operator()(const std::vector<std::int64_t>& ids) {
    if (ids.size() == 1 && successors.contains(ids.front())) return {successors.at(ids.front())};
    if (!tokenizer) {
      tokenizer.emplace(new_spec);
      const TokenIndex index(old_spec, kMaxRows);
      for (const auto& token : index.tokens()) texts[token.id] = token.text;
    }
    std::string text;
    for (const auto id : ids) text += texts[id];
    constexpr EncodeOptions kBare{.add_special_tokens = false};
    // After a word, so that the text gets no space that it does not have.
    const auto lead = tokenizer->encode("0", kBare);
    auto whole = is_utf8(text) ? tokenizer->encode('0' + text, kBare) : std::vector<std::int64_t>();
    if (whole.size() > lead.size() && std::equal(lead.begin(), lead.end(), whole.begin()))
      return {whole.begin() + std::ssize(lead), whole.end()};
    if (whole.size() > lead.size()) return tokenizer->encode(text, kBare);
    fail(ErrorKind::unsupported, "A config lists ids that spell ", in_quotes(text),
         ", which the donor's tokens cannot. Take them out first.");
  }

  std::optional<Tokenizer> tokenizer;
  std::map<std::int64_t, std::string> texts;
};

}  // namespace

VocabEdit transplant(const Checkpoint& base, const Checkpoint& donor, TransplantOptions options) {
  const auto old = Vocabulary::of(base, options.hints);
  if (!old.tokenizer)
    fail(ErrorKind::not_found, "The model has no tokenizer, so nothing says what its rows stand for.");
  auto spec = load_tokenizer_spec(donor);
  if (!spec || spec->vocab.empty())
    fail(ErrorKind::not_found, "The donor, ", printable(donor.name),
         ", has no tokenizer. Convert a BLZT file to a folder first, with its `blzt.vocab`.");
  (void)Tokenizer(*spec);  // Refuses one that we cannot run.

  if (options.draft) require_generator(base);
  const auto target = options.draft ? std::optional(DraftTerms::of(donor)) : std::nullopt;
  if (target && padded_rows(target->rows, options.multiple_of) != target->rows) {
    fail(ErrorKind::usage, "A draft has its target's ", target->rows, " rows, which is no multiple of ",
         options.multiple_of, ". Leave out `multiple_of`.");
  }

  Graft graft(old, {.spec = target ? target->spec : *spec, .roles = special_token_roles(donor)});
  const auto templates = target ? chat_template_sources(donor) : carry_needs(graft, old, base, donor);

  options.init.donor = donor;
  VocabEdit edit{.old_rows = old.rows,
                 .old_token_rows = old.token_rows(),
                 .kept = graft.kept,
                 .initializer = make_initializer(old, options.init, graft.fresh_tokens()),
                 .hints = old.hints,
                 .planned_for = old.tokenizer_files};
  auto successors = target ? draft_successors(graft, old, base, *target) : graft.successors();
  for (const auto id : std::set(old.configured_ids.begin(), old.configured_ids.end())) {
    if (target || id < old.token_rows() || id >= old.rows) continue;
    successors[id] = edit.new_rows();  // A row of no token that a config names.
    edit.kept.push_back(id);
  }
  edit.kept.resize(target ? target->rows : padded_rows(edit.new_rows(), options.multiple_of), VocabEdit::kFresh);
  const auto texts = graft.update.spec.tokens_by_id();
  for (std::int64_t id = 0; id < std::ssize(texts); ++id) {
    if (edit.kept[id] != VocabEdit::kFresh || texts[id].empty()) continue;
    edit.added.emplace_back(texts[id], id);
    edit.untrained.push_back(id);
  }
  edit.swap = TokenizerSwap{swapped_tokenizer_files(base, donor, graft.update, templates), successors,
                            target ? target->end_ids : end_ids(base, donor, graft.kept)};
  // For a model that has no such file, where the end ids would have no place.
  if (target && !target->end_ids.empty())
    edit.swap->files["generation_config.json"] = Bytes::of_text(dump_config({{"eos_token_id", target->end_ids}}));
  edit.swap->respell = [respeller =
                            std::make_shared<Respeller>(Respeller{*old.tokenizer, graft.update.spec, successors})](
                           const auto& ids) { return (*respeller)(ids); };
  edit.tokenizer = std::move(graft.update);
  edit.sources = donor.sources();
  return edit;
}

}  // namespace tokengraft
