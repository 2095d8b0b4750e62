#include "tokengraft/surgery/embeddings_file.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/resize.h"

#include "live_tables.h"
#include "llopa_folder.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// The tables of a file or of a model. A head that is tied to the input is not among them.
struct Tables {
  LazyTensor input;
  std::optional<LazyTensor> head;
  std::optional<LazyTensor> bias;  ///< [rows]
};

Tables tables_in(const Checkpoint& model, const VocabTables& found) {
  Tables tables{model.tensor(found.input().name)};
  if (const auto* head = found.find(TableRole::head); head != nullptr && !are_tied(model, *head, found.input()))
    tables.head = model.tensor(head->name);
  if (const auto* bias = found.find(TableRole::bias)) tables.bias = model.tensor(bias->name).reshape({found.rows});
  return tables;
}

Tables tables_in(const std::vector<LiveTable>& live) {
  Tables tables{LazyTensor(live[0].tensor)};
  if (live.size() > 1 && !share_memory(live[1].tensor, live[0].tensor)) tables.head = LazyTensor(live[1].tensor);
  if (live.size() > 2) tables.bias = LazyTensor(live[2].tensor);
  return tables;
}

void save_tables(const Tables& tables, const fs::path& folder, const std::string& backbone,
                 const SaveEmbeddingsOptions& options) {
  PtValue::Dict content = {{kEmbeddingsInputKey, tables.input}};
  if (options.lm_head && tables.head && tables.head->shape() == tables.input.shape()) {
    content.emplace_back(kEmbeddingsHeadKey, *tables.head);
  } else if (options.lm_head && tables.head) {
    warn(concat("The head is left out: ", kEmbeddingsFile, " holds one only in the table's shape, and this one is ",
                shape_text(tables.head->shape()), "."));
  }
  if (options.lm_head && tables.bias) content.emplace_back(kEmbeddingsBiasKey, *tables.bias);
  save_in_llopa_folder(folder / kEmbeddingsFile, std::move(content), backbone, options.write);
}

/// The file's tables, checked against the model's and in their dtypes.
Tables fit_tables(const PtValue& content, const fs::path& file, const Tables& model) {
  const auto label = [&](const char* key) { return concat(key, " in ", file); };
  const auto input = float_tensor(content.at(kEmbeddingsInputKey, concat(file)), 2, label(kEmbeddingsInputKey));
  const auto fit = [&](const LazyTensor& stored, const char* key, const LazyTensor& target) {
    Shape expected = target.shape();
    expected[0] = input.shape()[0];
    if (stored.shape() != expected)
      fail(ErrorKind::mismatch, label(key), " has shape ", shape_text(stored.shape()), ", but this model needs ",
           shape_text(expected), ".");
    return finite_as(stored, target.dtype(), label(key));
  };

  Tables tables{fit(input, kEmbeddingsInputKey, model.input)};
  if (const auto* value = content.find(kEmbeddingsHeadKey); value != nullptr && !value->is_none()) {
    const auto head = float_tensor(*value, 2, label(kEmbeddingsHeadKey));
    if (model.head) {
      tables.head = fit(head, kEmbeddingsHeadKey, *model.head);
    } else if (!same_bytes(head.to(input.dtype()).bytes(), input.bytes())) {
      fail(ErrorKind::mismatch, label(kEmbeddingsHeadKey),
           " differs from its input table, but this model's head is tied to the table or absent. Save the file without "
           "its head, or load it into the untied model.");
    }
  }
  if (const auto* value = content.find(kEmbeddingsBiasKey); value != nullptr && !value->is_none()) {
    if (!model.bias) fail(ErrorKind::mismatch, file, " holds a head bias, but this model has none.");
    tables.bias = fit(float_tensor(*value, 1, label(kEmbeddingsBiasKey)), kEmbeddingsBiasKey, *model.bias);
  }
  return tables;
}

/// The tokenizer that was saved with the tables says what their new rows mean.
Checkpoint with_tokenizer_from(const fs::path& folder, Checkpoint model) {
  if (!fs::exists(folder / "tokenizer.json")) return model;
  const auto donor = Checkpoint::open(folder, {.weights = false});
  const bool has_config = donor.files.contains("tokenizer_config.json");
  if (donor.text("tokenizer.json") == model.text("tokenizer.json")) return model;
  if (!has_config) {
    store_tokenizer(model, {.spec = *load_tokenizer_spec(donor), .pipeline_changed = true});
  } else {
    // A chat template is not tied to ids, so the model's own stays unless the folder brings one.
    const bool keep_template = !donor.config("tokenizer_config.json").contains("chat_template");
    std::erase_if(model.files, [&](const auto& file) {
      return is_tokenizer_file(file.first) && !(keep_template && file.first.ends_with(".jinja"));
    });
    for (const auto& [name, content] : donor.files) {
      if (is_tokenizer_file(name)) model.files[name] = content;
    }
  }
  warn(concat("The tokenizer in ", folder, " replaces the model's."));
  return model;
}

}  // namespace

void save_embeddings(const Checkpoint& model, const fs::path& folder, const SaveEmbeddingsOptions& options) {
  if (!fs::is_directory(model.path)) check_target(folder / kEmbeddingsFile, options.write, {model.path});
  const auto tables = options.lm_head ? tables_in(model, find_tables(model, options.hints))
                                      : Tables{model.tensor(find_input_table(model, options.hints).name)};
  save_tables(tables, folder, model.name, options);
}

void save_embeddings(const torch::nn::Embedding& input, const torch::nn::Linear& head, const fs::path& folder,
                     const SaveEmbeddingsOptions& options) {
  save_tables(tables_in(tables_of(input, head)), folder, "", options);
}

std::optional<LoadedEmbeddings> load_embeddings(const Checkpoint& base, const fs::path& folder,
                                                const LoadEmbeddingsOptions& options) {
  const auto content = open_in_llopa_folder(folder / kEmbeddingsFile);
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
  return loaded;
}

bool load_embeddings(torch::nn::Embedding& input, const torch::nn::Linear& head, const fs::path& folder,
                     const LoadEmbeddingsOptions& options) {
  const auto content = open_in_llopa_folder(folder / kEmbeddingsFile);
  if (!content) return false;
  const auto live = tables_of(input, head);
  const auto tables = fit_tables(*content, folder / kEmbeddingsFile, tables_in(live));
  // Everything is read, and so checked, before anything changes.
  const std::array values = {tables.input.load(), tables.head ? tables.head->load() : at::Tensor(),
                             tables.bias ? tables.bias->load() : at::Tensor()};

  const Vocabulary vocabulary{.rows = input->weight.size(0)};
  if (values[0].size(0) != vocabulary.rows) {
    const bool all_replaced =
        (head.is_empty() || tables.head || !tables_in(live).head) && (live.size() < 3 || tables.bias);
    apply(resize(vocabulary,
                 {.rows = values[0].size(0), .init = all_replaced ? InitOptions{.method = "zeros"} : options.init}),
          input, head);
  }
  const at::NoGradGuard no_grad;
  for (std::size_t i = 0; i < live.size(); ++i) {
    if (values.at(i).defined()) live[i].tensor.copy_(values.at(i));
  }
  return true;
}

}  // namespace tokengraft
