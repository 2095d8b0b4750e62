#include "init/donor_rows.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "init/row_mixtures.h"
#include "plan/token_index.h"

namespace tokengraft {

DonorRows::DonorRows(const Vocabulary& old, const std::vector<NewToken>& tokens, const Checkpoint& donor) {
  const auto vocabulary = Vocabulary::of(donor);
  if (!vocabulary.tokenizer) fail(ErrorKind::not_found, "The donor, ", printable(donor.name), ", has no tokenizer.");
  const TokenIndex theirs(*vocabulary.tokenizer, vocabulary.rows);
  const auto matches = TokenIndex(*old.tokenizer, old.rows).match(theirs);
  for (std::size_t i = 0; i < matches.size(); ++i) {
    if (matches[i] < 0 || theirs.tokens()[i].kind == TokenKind::special) continue;
    shared.push_back(theirs.tokens()[i].id);
    shared_as_ours.push_back(matches[i]);
  }
  if (shared.empty())
    fail(ErrorKind::mismatch, "The donor shares no token with this model, so there is nothing to build rows from.");
  for (const auto& token : tokens) {
    auto id = theirs.find(token.text);
    if (!id && token.kind == TokenKind::added) id = theirs.find(' ' + token.text);
    if (id) targets.push_back(target_of[token.id] = *id);
  }
  if (const auto absent = tokens.size() - targets.size(); absent > 0)
    warn(concat("The donor lacks ", absent, " of the ", tokens.size(),
                " new tokens. Their rows start as with `init=auto`."));
  std::ranges::sort(targets);
  targets.erase(std::ranges::unique(targets).begin(), targets.end());

  const auto found = find_tables(donor);
  const auto* head = found.find(TableRole::head);
  tables.push_back(donor.tensor(found.input().name));
  if (head != nullptr && head->axis == 0 && !are_tied(donor, *head, found.input()))
    tables.push_back(donor.tensor(head->name));
}

std::optional<std::size_t> DonorRows::table_for(const RowRequest& request) const {
  // What fits a direction says nothing of a single number.
  if (request.role == TableRole::bias || targets.empty()) return std::nullopt;
  return request.predicts() ? tables.size() - 1 : 0;
}

std::optional<std::int64_t> DonorRows::place_of(std::int64_t id) const {
  const auto target = target_of.find(id);
  if (target == target_of.end()) return std::nullopt;
  return std::ranges::lower_bound(targets, target->second) - targets.begin();
}

std::pair<at::Tensor, at::Tensor> DonorRows::read(std::size_t table) const {
  const auto source = tables[table].row_source();
  std::pair rows{gather_rows(source, targets), gather_rows(source, shared)};
  if (!(rows.first.sum() + rows.second.sum()).isfinite().item<bool>())
    fail(ErrorKind::damaged, "The donor's rows hold NaN or infinity.");
  return rows;
}

}  // namespace tokengraft
