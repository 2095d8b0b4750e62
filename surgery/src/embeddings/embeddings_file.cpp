#include "tokengraft/surgery/embeddings_file.h"

#include <algorithm>
#include <functional>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/equal_architecture.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/surgery/resize.h"

#include "apply/live_tables.h"
#include "embeddings/llopa_folder.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// A head that is tied to the input is left out.
StoredEmbeddings tables_in(const Checkpoint& model, const VocabTables& found) {
  StoredEmbeddings tables{model.tensor(found.input().name)};
  if (const auto* head = found.find(TableRole::head); head != nullptr && !are_tied(model, *head, found.input()))
    tables.head = model.tensor(head->name);
  if (const auto* bias = found.find(TableRole::bias)) tables.bias = model.tensor(bias->name).reshape({found.rows});
  return tables;
}

/// Undefined if there is none.
at::Tensor first_of(const std::vector<LiveTable>& live, TableRole role) {
  const auto found = std::ranges::find(live, role, &LiveTable::role);
  return found == live.end() ? at::Tensor() : found->tensor;
}

StoredEmbeddings tables_in(const std::vector<LiveTable>& live) {
  const auto input = first_of(live, TableRole::input);
  if (!input.defined() || input.dim() != 2 || !is_plain_float(dtype_of(input.scalar_type())))
    fail(ErrorKind::usage, "The input table must be a floating-point matrix.");
  StoredEmbeddings tables{LazyTensor(input)};
  if (const auto head = first_of(live, TableRole::head); head.defined() && !share_memory(head, input))
    tables.head = LazyTensor(head);
  if (const auto bias = first_of(live, TableRole::bias); bias.defined())
    tables.bias = LazyTensor(bias).reshape({bias.numel()});
  return tables;
}

void save_tables(StoredEmbeddings tables, const fs::path& folder, const std::string& backbone,
                 const SaveEmbeddingsOptions& options) {
  if (!options.lm_head) tables = {tables.input};
  if (tables.head && tables.head->shape() != tables.input.shape()) {
    warn(concat("The head is left out: ", kEmbeddingsFile, " holds one only in the table's shape, and this one is ",
                shape_text(tables.head->shape()), "."));
    tables.head.reset();
  }
  save_in_llopa_folder(folder / kEmbeddingsFile, tables.content(), backbone, options.write);
}

/// The file's tables, checked against the model's and in their dtypes.
StoredEmbeddings fit_tables(const StoredEmbeddings& content, const fs::path& file, const StoredEmbeddings& model) {
  const auto label = [&](const char* key) { return concat(key, " in ", file); };
  const auto& input = content.input;
  const auto fit = [&](const LazyTensor& stored, const char* key, const LazyTensor& target) {
    Shape expected = target.shape();
    expected[0] = input.shape()[0];
    if (stored.shape() != expected)
      fail(ErrorKind::mismatch, label(key), " has shape ", shape_text(stored.shape()), ", but this model needs ",
           shape_text(expected), ".");
    return finite_as(stored, target.dtype(), label(key));
  };

  StoredEmbeddings tables{fit(input, kEmbeddingsInputKey, model.input)};
  if (content.head) {
    const auto& head = *content.head;
    if (model.head) {
      tables.head = fit(head, kEmbeddingsHeadKey, *model.head);
    } else if (!same_bytes(head.to(input.dtype()).bytes(), input.bytes())) {
      fail(ErrorKind::mismatch, label(kEmbeddingsHeadKey),
           " differs from its input table, but this model's head is tied to the table or absent. Save the file without "
           "its head, or load it into the untied model.");
    }
  }
  if (content.bias) {
    if (!model.bias) fail(ErrorKind::mismatch, file, " holds a head bias, but this model has none.");
    tables.bias = fit(*content.bias, kEmbeddingsBiasKey, *model.bias);
  }
  return tables;
}

/// The tokenizer that was saved with the tables says what their new rows mean.
Checkpoint with_tokenizer_from(const fs::path& folder, Checkpoint model) {
  if (!fs::exists(folder / "tokenizer.json")) return model;
  const auto donor = Checkpoint::open(folder, {.weights = false});
  const bool has_config = donor.files.contains(kTokenizerConfigFile);
  if (donor.text("tokenizer.json") == model.text("tokenizer.json")) return model;
  if (!has_config) {
    store_tokenizer(model, {.spec = *load_tokenizer_spec(donor), .pipeline_changed = true});
  } else {
    // A chat template is not tied to ids, so the model's own stays unless the folder brings one.
    const bool keep_template = !donor.config(kTokenizerConfigFile).contains("chat_template");
    std::erase_if(model.files, [&](const auto& file) {
      return is_tokenizer_file(file.first) && !(keep_template && file.first.ends_with(".jinja"));
    });
    for (const auto& [name, content] : donor.files) {
      if (is_tokenizer_file(name)) model.files[name] = content;
    }
  }
  notify(concat("The tokenizer in ", folder, " replaces the model's."));
  return model;
}

bool load_live(const std::vector<LiveTable>& live, const fs::path& folder, const LoadEmbeddingsOptions& options,
               const std::function<void(const VocabEdit&)>& apply_resize) {
  const auto content = StoredEmbeddings::open(folder);
  if (!content) return false;
  const auto model = tables_in(live);
  const auto stored = fit_tables(*content, folder / kEmbeddingsFile, model);
  // Everything is read, and so checked, before anything changes.
  std::vector<std::pair<at::Tensor, at::Tensor>> copies = {{first_of(live, TableRole::input), stored.input.load()}};
  if (stored.head) copies.emplace_back(first_of(live, TableRole::head), stored.head->load());
  if (stored.bias) copies.emplace_back(first_of(live, TableRole::bias), stored.bias->load());

  if (const auto rows = stored.input.shape()[0]; rows != model.input.shape()[0]) {
    const bool all_replaced = std::ranges::all_of(live, [&](const LiveTable& table) {
      return std::ranges::any_of(copies, [&](const auto& copy) { return share_memory(copy.first, table.tensor); });
    });
    apply_resize(resize(Vocabulary{.rows = model.input.shape()[0]},
                        {.rows = rows, .init = all_replaced ? InitOptions{.method = "zeros"} : options.init}));
  }
  const at::NoGradGuard no_grad;
  for (const auto& [target, values] : copies) target.copy_(values);
  return true;
}

}  // namespace

void save_embeddings(const Checkpoint& model, const fs::path& folder, const SaveEmbeddingsOptions& options) {
  if (!fs::is_directory(model.path)) check_target(folder / kEmbeddingsFile, options.write, {model.path});
  const auto tables = options.lm_head ? tables_in(model, find_tables(model, options.hints))
                                      : StoredEmbeddings{model.tensor(find_input_table(model, options.hints).name)};
  save_tables(tables, folder, model.name, options);
}

void save_embeddings(const torch::nn::Embedding& input, const torch::nn::Linear& head, const fs::path& folder,
                     const SaveEmbeddingsOptions& options) {
  save_embeddings(tables_of(input, head), folder, options);
}

void save_embeddings(const std::vector<LiveTable>& tables, const fs::path& folder,
                     const SaveEmbeddingsOptions& options) {
  save_tables(tables_in(tables), folder, "", options);
}

std::optional<LoadedEmbeddings> load_embeddings(const Checkpoint& base, const fs::path& folder,
                                                const LoadEmbeddingsOptions& options) {
  const auto content = StoredEmbeddings::open(folder);
  if (!content) return std::nullopt;
  const auto found = find_tables(base, options.hints);
  const auto tables = fit_tables(*content, folder / kEmbeddingsFile, tables_in(base, found));

  const auto model = with_tokenizer_from(folder, base);
  auto edit = resize(Vocabulary::of(model, options.hints), {.rows = tables.input.shape()[0], .init = options.init});
  edit.untrained.clear();  // They come trained.
  // The folder's tokenizer may have put tokens in the model's spare rows, which are then as new as rows past its end.
  const auto token_rows = std::min(edit.old_token_rows, Vocabulary::of(base, options.hints).token_rows());
  std::fill(edit.kept.begin() + token_rows, edit.kept.begin() + edit.old_token_rows, VocabEdit::kFresh);
  edit.old_token_rows = token_rows;
  LoadedEmbeddings loaded{apply(edit, model), edit};
  for (const auto& [role, values] :
       {std::pair(TableRole::bias, tables.bias), {TableRole::head, tables.head}, {TableRole::input, tables.input}}) {
    for (const auto& table : found.all) {
      // An untied head that merely equals the table is no copy of it.
      if (!values || !are_tied(base, table, *found.find(role))) continue;
      auto& tensor = loaded.model.tensors.at(table.name);
      tensor = values->reshape(tensor.shape());
    }
  }
  free_brought_tokenizer(loaded.model, base);
  record_step(loaded.model, base, concat("Replaced the embedding matrix with one of ", edit.new_rows(), " rows."));
  return loaded;
}

bool load_embeddings(torch::nn::Embedding& input, const torch::nn::Linear& head, const fs::path& folder,
                     const LoadEmbeddingsOptions& options) {
  return load_live(tables_of(input, head), folder, options, [&](const VocabEdit& edit) { apply(edit, input, head); });
}

bool load_embeddings(const std::vector<LiveTable>& tables, const fs::path& folder,
                     const LoadEmbeddingsOptions& options) {
  return load_live(tables, folder, options, [&](const VocabEdit& edit) { tokengraft::apply(edit, tables); });
}

}  // namespace tokengraft
