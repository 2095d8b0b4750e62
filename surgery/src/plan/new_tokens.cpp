#include <algorithm>
#include <map>
#include <set>

#include "apply/token_references.h"
#include "plan/growth.h"

namespace tokengraft {
namespace {

/// Asks a recipe for rows by the ids that it was made for.
class MovedRows final : public RowInitializer {
 public:
  MovedRows(std::shared_ptr<const RowInitializer> recipe, std::map<std::int64_t, std::int64_t> planned_ids)
      : recipe_(std::move(recipe)), planned_ids_(std::move(planned_ids)) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    std::vector<std::int64_t> ids(request.ids.begin(), request.ids.end());
    for (auto& id : ids) id = planned_ids_.contains(id) ? planned_ids_.at(id) : id;
    auto planned = request;
    planned.ids = ids;
    return recipe_->make_rows(planned);
  }

 private:
  std::shared_ptr<const RowInitializer> recipe_;
  std::map<std::int64_t, std::int64_t> planned_ids_;
};

void move_before_tail(VocabEdit& edit, const Vocabulary& vocabulary) {
  const auto count = std::ssize(edit.added);
  const auto placed = [&](std::int64_t id) { return placed_id(vocabulary, count, id); };
  auto& spec = edit.tokenizer->spec;
  // `tokenizers` gives an added token an id among the entries only if it is an entry too.
  const auto first_new = vocabulary.tokenizer->id_count();
  const auto last_entry = spec.vocab.back().id;
  for (const auto& token : spec.added_tokens) {
    if (token.id > last_entry && (token.id >= first_new || token.id < *vocabulary.tail))
      spec.vocab.push_back({token.content, token.id});
  }
  for (auto& entry : spec.vocab) entry.id = placed(entry.id);
  for (auto& token : spec.added_tokens) token.id = placed(token.id);
  std::ranges::stable_sort(spec.vocab, {}, &VocabEntry::id);
  std::ranges::stable_sort(spec.added_tokens, {}, &AddedToken::id);
  for_each_referenced_id(spec.pipeline, [&](OrderedJson& id) { id = placed(id.get<std::int64_t>()); });

  std::rotate(edit.kept.begin() + *vocabulary.tail, edit.kept.begin() + first_new,
              edit.kept.begin() + first_new + count);
  for (auto& id : edit.untrained) id = placed(id);
  std::map<std::int64_t, std::int64_t> planned_ids;
  for (auto& token : edit.added) planned_ids[placed(token.second)] = token.second;
  for (auto& token : edit.added) token.second = placed(token.second);
  edit.initializer = std::make_shared<MovedRows>(edit.initializer, std::move(planned_ids));
}

}  // namespace

std::int64_t placed_id(const Vocabulary& vocabulary, std::int64_t added_count, std::int64_t id) {
  const auto first_new = vocabulary.tokenizer->id_count();
  if (!vocabulary.tail || id < *vocabulary.tail || id >= first_new + added_count) return id;
  return id < first_new ? id + added_count : *vocabulary.tail + id - first_new;
}

VocabEdit plan_new_tokens(const Vocabulary& vocabulary, TokenizerUpdate update, VocabEdit::TokenIds added,
                          std::int64_t multiple_of, std::shared_ptr<const RowInitializer> initializer) {
  const auto ids = update.spec.id_count();
  const std::set<std::int64_t> named(vocabulary.configured_ids.begin(), vocabulary.configured_ids.end());
  std::map<std::int64_t, std::int64_t> moved;  // A new place, to the spare row that takes it.
  auto free = ids;
  for (const auto& token : added) {
    if (token.second >= vocabulary.rows || !named.contains(token.second)) continue;
    while (named.contains(free)) ++free;
    moved[free++] = token.second;
  }
  auto edit = plan_growth(vocabulary, std::max(vocabulary.rows, free), multiple_of, std::move(initializer));
  for (const auto& [place, row] : moved) edit.kept[place] = row;
  for (const auto& token : added) {
    edit.kept[token.second] = VocabEdit::kFresh;
    edit.untrained.push_back(token.second);
  }
  edit.added = std::move(added);
  edit.tokenizer = std::move(update);
  if (vocabulary.tail && !edit.added.empty()) move_before_tail(edit, vocabulary);
  return edit;
}

}  // namespace tokengraft
