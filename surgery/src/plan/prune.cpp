#include "tokengraft/surgery/prune.h"

#include <algorithm>
#include <queue>
#include <set>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/text_pattern.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/trial_chats.h"

#include "apply/token_references.h"
#include "plan/merge_graph.h"
#include "plan/scripts.h"
#include "plan/spelling.h"

namespace tokengraft {
namespace {

/// Holds the first of a corpus, on which to measure the growth in tokens.
constexpr std::size_t kSampleBytes = std::size_t{2} << 20;

enum class Worth : std::uint8_t { padding, by_use, last_character, needed };

struct Row {
  Worth worth = Worth::padding;
  std::int64_t uses = 0;
  bool in_corpus = false;  ///< A character that is part of a token that is used.

  /// Rows go in this order: padding, unused tokens, unused characters, tokens by their use, and characters by theirs.
  [[nodiscard]] int rank() const {
    if (worth == Worth::padding) return 0;
    return (uses > 0 || in_corpus ? 3 : 1) + (worth == Worth::last_character ? 1 : 0);
  }
};

bool has_fallback(const std::string& character, const Spelling& spelling, const StringIndex& ids) {
  return spelling.byte_fallback &&
         std::ranges::all_of(character, [&](char byte) { return ids.contains(fallback_token(byte)); });
}

std::vector<Row> rate_rows(const Vocabulary& vocabulary, const Spelling& spelling,
                           const std::vector<std::int64_t>& keep_ids) {
  auto& spec = *vocabulary.tokenizer;
  std::vector<Row> rows(std::max(vocabulary.rows, spec.id_count()));
  const auto ids = spelling.byte_fallback ? entry_ids(spec) : StringIndex();
  const auto longest_character = spelling.prefix.size() + 4 + spelling.suffix.size();
  for (const auto& entry : spec.vocab) {
    const bool character =
        entry.text.size() <= longest_character && spelling.characters_of_entry(entry.text).size() == 1;
    // The bytes of the space mark would decode as that mark, not as a space.
    const bool needed =
        spelling.fallback_byte(entry.text) || (character && (spelling.byte_level || entry.text == spelling.space));
    rows[entry.id].worth = needed ? Worth::needed : Worth::by_use;
    if (!needed && character && !has_fallback(entry.text, spelling, ids)) rows[entry.id].worth = Worth::last_character;
  }
  for (const auto& token : spec.added_tokens) rows[token.id].worth = Worth::needed;
  if (const auto id = spec.unknown_id()) rows[*id].worth = Worth::needed;
  auto pipeline = spec.pipeline;
  for_each_referenced_id(pipeline, [&](OrderedJson& id) {
    if (id < rows.size()) rows[id.get<std::size_t>()].worth = Worth::needed;
  });
  for (const auto id : keep_ids) {
    if (id < 0 || id >= std::ssize(rows))
      fail(ErrorKind::usage, "Cannot keep id ", id, ": the table has ", rows.size(), " rows.");
    rows[id].worth = Worth::needed;
  }
  return rows;
}

/// The last word of each, with the spaces around it: all that can change how a text after it is cut.
std::set<std::string> endings_of(const std::vector<std::string>& prompts) {
  std::set<std::string> endings;
  for (const auto& prompt : prompts) {
    const auto space = prompt.rfind(' ', prompt.find_last_not_of(' '));
    endings.insert(prompt.substr(space == std::string::npos ? 0 : space));
  }
  return endings;
}

/// A line's first word is cut differently when the line stands alone, and when it follows a prompt, so all ways count.
/// Returns a sample of the corpus.
std::vector<std::string> count_uses(const Corpus& corpus, const std::set<std::string>& prompt_endings,
                                    const Tokenizer& tokenizer, const Spelling& spelling, std::vector<Row>& rows) {
  std::vector<std::string> sample;
  std::size_t sampled = 0;
  const auto count = [&](std::string_view text) {
    for (const auto id : tokenizer.encode(text, {.add_special_tokens = false})) ++rows[id].uses;
  };
  corpus.for_each_passage([&](const Passage& passage) {
    auto text = spelling.text_of(passage);
    if (sampled < kSampleBytes) sampled += sample.emplace_back(text).size();
    count(text);
    while (!text.empty()) {
      const auto line = text.substr(0, text.find('\n'));
      count(line);
      for (const auto& ending : prompt_endings)
        count(ending + std::string(line.substr(0, line.find(' ', line.find_first_not_of(' ')))));
      text.remove_prefix(std::min(text.size(), line.size() + 1));
    }
  });
  for (std::int64_t id = 0; id < std::ssize(rows); ++id) {
    if (rows[id].uses == 0) continue;
    for (const auto& character : spelling.characters_of_entry(tokenizer.token_of(id).value_or(""))) {
      if (const auto part = tokenizer.id_of(character); part && rows[*part].worth == Worth::last_character)
        rows[*part].in_corpus = true;
    }
  }
  return sample;
}

/// Digits, signs and accents belong to every script.
void rate_by_script(const TokenizerSpec& spec, const Spelling& spelling, const PruneOptions& options,
                    std::vector<Row>& rows) {
  const auto has_other_script =
      text_pattern(R"([^\p{sc:Common}\p{sc:Inherited})" + script_properties(options.scripts) + "]");
  for (const auto& entry : spec.vocab) {
    auto& row = rows[entry.id];
    const auto bytes = spelling.bytes_of(entry.text);
    if (!is_utf8(bytes) || !has_other_script(bytes)) {
      row.uses += options.corpus ? 0 : 1;
    } else if (row.worth == Worth::last_character && !row.in_corpus) {
      row.worth = Worth::by_use;
    }
  }
}

std::int64_t count_tokens(const std::vector<std::string>& texts, const Tokenizer& tokenizer) {
  std::int64_t count = 0;
  for (const auto& text : texts) count += std::ssize(tokenizer.encode(text, {.add_special_tokens = false}));
  return count;
}

/// Takes leaves off the merge graph, least worth first, so that no kept token loses a part. Returns the ids left.
std::vector<std::int64_t> drop_leaves(std::vector<Row> rows, std::vector<MergeGraph::Parts> parts,
                                      std::optional<std::int64_t> size) {
  parts.resize(rows.size(), {MergeGraph::kNone, MergeGraph::kNone});
  std::vector<std::int64_t> users(rows.size());
  for (const auto& pair : parts) {
    for (const auto part : pair) {
      if (part != MergeGraph::kNone) ++users[part];
    }
  }
  using Leaf = std::tuple<int, std::int64_t, std::int64_t>;  // The last is minus the id.
  std::priority_queue<Leaf, std::vector<Leaf>, std::greater<>> leaves;
  const auto offer = [&](std::int64_t id) {
    if (users[id] == 0 && rows[id].worth != Worth::needed) leaves.emplace(rows[id].rank(), rows[id].uses, -id);
  };
  for (std::int64_t id = 0; id < std::ssize(rows); ++id) offer(id);

  std::vector<bool> dropped(rows.size());
  std::int64_t characters = 0;
  std::int64_t corpus_characters = 0;
  for (auto left = std::ssize(rows); !leaves.empty() && left > size.value_or(0); --left) {
    const auto [rank, uses, minus_id] = leaves.top();
    const auto worth = rows[-minus_id].worth;
    if (!size && (uses > 0 || worth == Worth::last_character)) break;
    leaves.pop();
    dropped[-minus_id] = true;
    characters += worth == Worth::last_character ? 1 : 0;
    corpus_characters += worth == Worth::last_character && rank > 2 ? 1 : 0;
    for (const auto part : parts[-minus_id]) {
      if (part == MergeGraph::kNone) continue;
      rows[part].uses += uses;
      --users[part];
      offer(part);
    }
  }
  std::vector<std::int64_t> kept;
  for (std::int64_t id = 0; id < std::ssize(rows); ++id) {
    if (!dropped[id]) kept.push_back(id);
  }
  if (size && std::ssize(kept) > *size) {
    fail(ErrorKind::usage, "`size` ", *size, " is too small: ", kept.size(),
         " tokens must stay, as special tokens, bytes, listed ids or parts of those.");
  }
  if (characters > 0) {
    warn(concat("To reach that size, ", characters, " single characters were dropped",
                corpus_characters > 0 ? concat(", ", corpus_characters, " of them the corpus's own") : "",
                ". Text with them becomes unknown."));
  }

  return kept;
}

TokenizerSpec renumbered(const TokenizerSpec& old, const MergeGraph& graph,
                         const std::vector<std::int64_t>& old_to_new) {
  TokenizerSpec spec{.pipeline = old.pipeline, .added_tokens = old.added_tokens};
  spec.vocab.reserve(old.vocab.size());
  spec.merges.reserve(old.merges.size());
  for (const auto& entry : old.vocab) {
    if (old_to_new[entry.id] >= 0) spec.vocab.push_back({entry.text, old_to_new[entry.id], entry.score});
  }
  for (std::size_t i = 0; i < old.merges.size(); ++i) {
    const auto& [parts, result] = graph.merges[i];
    if (std::min({old_to_new[parts[0]], old_to_new[parts[1]], old_to_new[result]}) >= 0)
      spec.merges.push_back(old.merges[i]);
  }
  for (auto& token : spec.added_tokens) token.id = old_to_new[token.id];
  for_each_referenced_id(spec.pipeline, [&](OrderedJson& id) {
    if (id < old_to_new.size()) id = old_to_new[id.get<std::size_t>()];
  });
  return spec;
}

/// What the chat template writes around a conversation, and around tools and their use. If it cannot be rendered, its
/// source serves, which holds the same words.
std::vector<std::string> sample_chats(const Checkpoint& base) {
  if (!chat_template_sources(base).contains("default")) return {};
  const auto message = [](const char* role) { return chat_message(role, "."); };
  const auto render = [&](const OrderedJson& chat, const OrderedJson& variables) {
    return unless_refused(
        [&] { return ChatEncoder(base).render(chat, {.add_generation_prompt = true, .variables = variables}).text; });
  };
  auto result = message("tool");
  result["tool_call_id"] = kCallId;
  static const auto kTools = OrderedJson::parse(R"({"tools": [{"type": "function", "function": {
      "name": "f", "description": ".",
      "parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "."}}}}}]})");
  return {render({message("user"), message("assistant"), message("user")}, OrderedJson::object())
              .value_or(chat_template_sources(base).at("default").text),
          render({message("user"), chat_call("f", {{"a", "b"}}), result}, kTools).value_or("")};
}

void require_a_goal(const PruneOptions& options) {
  if (!options.corpus && options.keep_ids.empty() && !options.size && options.scripts.empty())
    fail(ErrorKind::usage, "Say what to keep, with `corpus`, `keep_ids`, `script` or `size`.");
}

}  // namespace

VocabEdit prune(const Vocabulary& vocabulary, const PruneOptions& options) {
  const auto& spec = editable_model(vocabulary.tokenizer, "prune");
  require_a_goal(options);
  const auto old_ids = std::max(vocabulary.rows, spec.id_count());
  if (options.size && (*options.size < 1 || *options.size > old_ids))
    fail(ErrorKind::usage, "`size` must be from 1 to the table's ", old_ids, " rows, not ", *options.size, ".");

  const Spelling spelling(spec);
  auto rows = rate_rows(vocabulary, spelling, options.keep_ids);
  std::vector<std::string> sample;
  std::int64_t tokens_before = 0;
  if (options.corpus) {
    const Tokenizer tokenizer(vocabulary.as_run(spec));
    sample = count_uses(*options.corpus, endings_of(vocabulary.prompts), tokenizer, spelling, rows);
    tokens_before = count_tokens(sample, tokenizer);
  }
  if (!options.scripts.empty()) rate_by_script(spec, spelling, options, rows);
  const MergeGraph graph(spec, spelling);
  VocabEdit edit{.old_rows = vocabulary.rows,
                 .old_token_rows = vocabulary.token_rows(),
                 .kept = drop_leaves(std::move(rows), graph.parts, options.size),
                 .hints = vocabulary.hints,
                 .planned_for = vocabulary.tokenizer_files};
  if (options.corpus) edit.sources = options.corpus->files;
  std::vector<std::int64_t> old_to_new(old_ids, -1);
  for (std::int64_t id = 0; id < edit.new_rows(); ++id) {
    old_to_new[edit.kept[id]] = id;
    if (edit.kept[id] < vocabulary.rows) continue;
    edit.kept[id] = VocabEdit::kFresh;
    edit.untrained.push_back(id);
  }
  if (!edit.untrained.empty()) {
    edit.initializer = make_initializer(vocabulary);
    notify(concat("The tokenizer had ", edit.untrained.size(), " ids past the table's end. They get rows."));
  }
  edit.tokenizer = TokenizerUpdate{renumbered(spec, graph, old_to_new)};
  if (options.corpus)
    edit.growth = {tokens_before, count_tokens(sample, Tokenizer(vocabulary.as_run(edit.tokenizer->spec)))};
  return edit;
}

VocabEdit prune(const Checkpoint& base, PruneOptions options, const TableHints& hints) {
  require_a_goal(options);
  const auto vocabulary = Vocabulary::of(base, hints);
  for (const auto id : vocabulary.configured_ids) {
    if (id < std::max(vocabulary.rows, vocabulary.tokenizer->id_count())) options.keep_ids.push_back(id);
  }
  auto own_texts = options.corpus ? sample_chats(base) : std::vector<std::string>();
  own_texts.insert(own_texts.end(), vocabulary.prompts.begin(), vocabulary.prompts.end());
  std::erase(own_texts, "");
  if (!own_texts.empty()) {
    const Tokenizer tokenizer(vocabulary.as_run(editable_model(vocabulary.tokenizer, "prune")));
    for (const auto& text : own_texts) std::ranges::copy(tokenizer.encode(text), std::back_inserter(options.keep_ids));
  }
  return prune(vocabulary, options);
}

}  // namespace tokengraft
