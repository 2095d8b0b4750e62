#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/compressed_ids.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/equal_architecture.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/surgery/doctor.h"
#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "apply/describe_edit.h"
#include "apply/edit_config.h"
#include "apply/edit_table.h"
#include "apply/unchecked_apply.h"
#include "architectures/edit_limits.h"

namespace tokengraft {
namespace {

LazyTensor edit_compressed_ids(const VocabEdit& edit, const LazyTensor& old, const Checkpoint& base) {
  std::optional<Tokenizer> before;
  if (const auto spec = load_tokenizer_spec(base)) before.emplace(*spec);
  const auto after = edit.tokenizer ? Tokenizer(edit.tokenizer->spec) : before;
  const auto map = old.to(DType::I64).load();
  const auto ids = extend_compressed_ids({map.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(map.numel())},
                                         edit.kept, before ? &*before : nullptr, after ? &*after : nullptr);
  return LazyTensor(at::tensor(ids)).to(old.dtype());
}

void require_planned_for(const VocabEdit& edit, const Checkpoint& base) {
  if (!edit.planned_for) return;
  const auto same_file = [](const auto& a, const auto& b) {
    return a.first == b.first && same_bytes(a.second, b.second);
  };
  if (std::ranges::equal(*edit.planned_for, tokenizer_files_of(base), same_file)) return;
  auto planned = base;
  std::erase_if(planned.files, [](const auto& file) { return is_tokenizer_file(file.first); });
  planned.files.insert(edit.planned_for->begin(), edit.planned_for->end());
  const auto theirs = load_tokenizer_spec(planned);
  const auto ours = load_tokenizer_spec(base);
  if (theirs && ours ? theirs->tokens_by_id() == ours->tokens_by_id() && theirs->merges == ours->merges
                     : !theirs && !ours)
    return;
  fail(ErrorKind::mismatch, "The edit was planned for another vocabulary than that of ", in_quotes(base.name),
       ". Plan it on this model.");
}

/// Whether the chat template may now end its turns with a token that it did not end them with before.
bool touches_turns(const VocabEdit& edit, const Checkpoint& result) {
  if (edit.swap || edit.tokenizer->chat_templates) return true;
  return std::ranges::any_of(chat_template_sources(result), [&](const auto& source) {
    const auto is_written = [&](const auto& token) {
      return source.second.text.find(token.first) != std::string::npos;
    };
    return std::ranges::any_of(edit.added, is_written) || std::ranges::any_of(edit.existing, is_written) ||
           std::ranges::any_of(edit.tokenizer->renames,
                               [&](const auto& item) { return is_written(std::pair(item.second, 0)); });
  });
}

void edit_tensors(const VocabEdit& edit, const Checkpoint& base, Checkpoint& result) {
  const auto tables = find_tables(base, edit.hints);
  if (tables.rows != edit.old_rows) {
    fail(ErrorKind::mismatch, "The edit was planned for ", edit.old_rows, " rows, but ", in_quotes(tables.input().name),
         " has ", tables.rows, ".");
  }
  const auto* head = tables.find(TableRole::head);
  const bool tied = head == nullptr || are_tied(base, *head, tables.input());
  std::vector<Table> distinct;
  for (const auto& table : tables.all) {
    const LazyTensor& old = base.tensor(table.name);
    const auto twin = std::ranges::find_if(distinct, [&](const Table& other) { return are_tied(base, table, other); });
    if (twin != distinct.end()) {
      result.tensors[table.name] = result.tensors.at(twin->name);
      continue;
    }
    const bool in_blocks = base.gguf && old.numel() > 0 && old.bytes().extents().front().file() == nullptr;
    result.tensors[table.name] =
        table.role == TableRole::compressed_ids
            ? edit_compressed_ids(edit, old, base)
            : edit_table(edit, table, old, distinct.size(), tied && distinct.empty(), in_blocks);
    distinct.push_back(table);
  }
}

void edit_records(const VocabEdit& edit, const std::vector<std::int64_t>& old_to_new, Checkpoint& result) {
  auto new_ids = edit.new_ids();
  for (const auto id : recorded_new_ids(result)) {
    if (id < edit.old_rows && old_to_new[id] >= 0) new_ids.push_back(old_to_new[id]);
  }
  record_new_ids(result, new_ids);

  result.files.erase(kIdMapFile);  // It described an earlier edit.
  for (std::int64_t id = 0; id < edit.old_token_rows; ++id) {
    if (old_to_new[id] == id || (old_to_new[id] < 0 && !edit.tokenizer)) continue;
    result.files[kIdMapFile] = Bytes::of_text(dump_json({{"version", 1}, {"old_to_new", old_to_new}}) + '\n');
    break;
  }
  if (result.files.erase(kEmbeddingsFile) != 0) result.other_weights.emplace_back(kEmbeddingsFile);
}

}  // namespace

Checkpoint apply_unchecked(const VocabEdit& edit, const Checkpoint& base) {
  require_followable(edit, base);
  const auto old_to_new = edit.old_to_new();
  Checkpoint result = base;
  result.other_sources.insert(result.other_sources.end(), edit.sources.begin(), edit.sources.end());
  edit_tensors(edit, base, result);
  edit_configs(edit, result);
  if (edit.swap) {
    std::erase_if(result.files,
                  [](const auto& file) { return is_tokenizer_file(file.first) || file.first == "chat_template.json"; });
    result.files.insert(edit.swap->files.begin(), edit.swap->files.end());
    rename_beside_tokenizer(result, edit.tokenizer->renames);
  } else if (edit.tokenizer) {
    store_tokenizer(result, *edit.tokenizer);
  }
  if (edit.swap || (edit.tokenizer && edit.tokenizer->pipeline_changed))
    free_tokenizer_from_architecture(result, edit.tokenizer->spec);
  if (edit.tokenizer && touches_turns(edit, result)) stop_at_turn_end(result, edit.tokenizer->spec);
  edit_records(edit, old_to_new, result);
  return result;
}

Checkpoint apply(const VocabEdit& edit, const Checkpoint& base) {
  require_planned_for(edit, base);
  auto result = apply_unchecked(edit, base);
  require_sound(result, base, edit.hints, edit.tokenizer ? &edit.tokenizer->spec : nullptr);
  record_step(result, base, describe_edit(edit));
  return result;
}

}  // namespace tokengraft
