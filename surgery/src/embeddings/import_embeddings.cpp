#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "tokengraft/core/notice.h"
#include "tokengraft/io/matrix_file.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/row_splice.h"
#include "tokengraft/surgery/embedding_table.h"

#include "embeddings/llopa_folder.h"

namespace tokengraft {
namespace {

/// For each row of the matrix, its id in the table; -1 for a row of no token.
std::vector<std::int64_t> ids_for(const StoredMatrix& matrix, const EmbeddingTable& table,
                                  const std::filesystem::path& file) {
  std::vector<std::int64_t> ids(matrix.values.shape()[0]);
  std::iota(ids.begin(), ids.end(), 0);
  if (std::ranges::all_of(matrix.tokens, &std::string::empty) || matrix.tokens == table.tokens) {
    if (std::ssize(ids) == table.vocabulary.rows || std::ssize(ids) == table.vocabulary.token_rows()) return ids;
    fail(ErrorKind::mismatch, file, " has ", ids.size(), " rows and names no tokens, but the model has ",
         table.vocabulary.token_rows(), " tokens. For new tokens, use 'add-tokens --vectors'.");
  }
  std::unordered_map<std::string_view, std::int64_t> id_of;
  for (const auto& token : table.tokens) id_of.emplace(token, &token - table.tokens.data());
  std::vector<std::string> absent;
  for (auto& id : ids) {
    const auto& token = matrix.tokens[id];
    if (!token.empty() && !id_of.contains(token)) absent.push_back(token);
    id = token.empty() || !id_of.contains(token) ? -1 : id_of.at(token);
  }
  if (!absent.empty())
    fail(ErrorKind::mismatch, file, " has rows for tokens that the model lacks: ", some_of(absent),
         ". Add them first, with 'tokengraft add-tokens'.");
  return ids;
}

}  // namespace

Checkpoint import_embeddings(const Checkpoint& model, const std::filesystem::path& file, const TableHints& hints) {
  const auto matrix = open_matrix(file);
  const auto table = EmbeddingTable::of(model, hints);
  if (matrix.values.shape()[1] != table.values.shape()[1])
    fail(ErrorKind::mismatch, file, " has rows of width ", matrix.values.shape()[1], ", but the model's have ",
         table.values.shape()[1], ".");
  std::vector<std::int64_t> rows;
  auto ids = ids_for(matrix, table, file);
  for (std::int64_t row = 0; row < std::ssize(ids); ++row) {
    if (ids[row] >= 0) rows.push_back(row);
  }
  std::erase(ids, -1);
  const auto values =
      replace_rows(table.values, ids, take_rows(finite_as(matrix.values, table.values.dtype(), concat(file)), rows));

  auto result = model;
  result.other_sources.insert(result.other_sources.end(), matrix.sources.begin(), matrix.sources.end());
  const auto tables = find_tables(model, hints);
  for (const auto& other : tables.all) {
    if (are_tied(model, tables.input(), other)) result.tensors[other.name] = values;
  }
  record_step(result, model, concat("Replaced ", ids.size(), " of the embedding matrix's rows."));
  return result;
}

}  // namespace tokengraft
