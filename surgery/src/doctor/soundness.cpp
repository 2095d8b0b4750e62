#include <algorithm>
#include <unordered_map>

#include "doctor/checks.h"

namespace tokengraft {
namespace {

/// `tokenizers` ignores the ids that are written for added tokens, and counts.
void require_ids_hold(const TokenizerSpec& spec) {
  std::unordered_map<std::string_view, std::int64_t> entries;
  for (const auto& token : spec.added_tokens) entries.emplace(token.content, -1);
  for (const auto& entry : spec.vocab) {
    if (const auto found = entries.find(entry.text); found != entries.end()) found->second = entry.id;
  }
  auto next = std::ssize(spec.vocab);
  for (const auto& token : spec.added_tokens) {
    auto& id = entries[token.content];
    if (id < 0) id = next++;
    if (id == token.id) continue;
    fail(ErrorKind::mismatch, "The result would not be sound, so nothing is written: [moved-added-token] ",
         in_quotes(token.content), " has its row at ", token.id, ", but would load as ", id, ".");
  }
}

}  // namespace

void require_sound(const Checkpoint& result, const Checkpoint& source, const TableHints& hints,
                   const TokenizerSpec* tokenizer) {
  if (tokenizer != nullptr) require_ids_hold(*tokenizer);
  const auto findings = quick_findings(result, hints, tokenizer);
  const auto earlier = has_error(findings) ? quick_findings(source, hints, nullptr) : std::vector<Finding>();
  for (const auto& finding : findings) {
    const auto is_alike = [&](const Finding& other) {
      return other.severity == Severity::error && other.code == finding.code;
    };
    if (finding.severity != Severity::error ||
        std::ranges::count_if(findings, is_alike) <= std::ranges::count_if(earlier, is_alike))
      continue;
    fail(ErrorKind::mismatch, "The result would not be sound, so nothing is written: [", finding.code, "] ",
         finding.message);
  }
  warn_of(findings);
}

}  // namespace tokengraft
