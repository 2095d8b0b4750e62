#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/embeddings_file.h"

#include "embeddings/llopa_folder.h"

namespace tokengraft {
namespace {

std::vector<std::int64_t> ids_in(const PtValue& value, std::int64_t rows, const std::string& what) {
  const auto& stored = value.as<LazyTensor>(what);
  if (stored.dtype() == DType::I64 && stored.numel() > 0 && stored.numel() <= rows) {
    const auto list = stored.load();
    std::vector ids(list.const_data_ptr<std::int64_t>(), list.const_data_ptr<std::int64_t>() + list.numel());
    const std::set distinct(ids.begin(), ids.end());
    if (distinct.size() == ids.size() && *distinct.begin() >= 0 && *distinct.rbegin() < rows) return ids;
  }
  fail(ErrorKind::damaged, what, " must list distinct rows of the table.");
}

}  // namespace

std::optional<StoredEmbeddings> StoredEmbeddings::open(const std::filesystem::path& folder) {
  const auto file = folder / kEmbeddingsFile;
  const auto content = open_in_llopa_folder(file);
  if (!content) return std::nullopt;
  const auto label = [&](const char* key) { return concat(key, " in ", file); };
  const auto has = [&](const char* key) { return content->find(key) != nullptr && !content->find(key)->is_none(); };
  const auto floats = [&](const char* key, std::size_t rank) {
    const auto tensor = float_tensor(content->at(key, concat(file)), rank, label(key));
    return finite_as(tensor, tensor.dtype(), label(key));
  };

  StoredEmbeddings stored{floats(kEmbeddingsInputKey, 2)};
  if (has(kEmbeddingsHeadKey)) stored.head = floats(kEmbeddingsHeadKey, 2);
  if (has(kEmbeddingsBiasKey)) stored.bias = floats(kEmbeddingsBiasKey, 1);
  if (has(kEmbeddingsIdsKey))
    stored.ids = ids_in(*content->find(kEmbeddingsIdsKey), stored.input.shape()[0], label(kEmbeddingsIdsKey));
  if (stored.head && stored.head->shape() != stored.input.shape()) {
    fail(ErrorKind::mismatch, label(kEmbeddingsHeadKey), " has shape ", shape_text(stored.head->shape()),
         ", but its input table has ", shape_text(stored.input.shape()), ".");
  }
  return stored;
}

PtValue::Dict StoredEmbeddings::content() const {
  PtValue::Dict entries = {{kEmbeddingsInputKey, input}};
  if (head) entries.emplace_back(kEmbeddingsHeadKey, *head);
  if (bias) entries.emplace_back(kEmbeddingsBiasKey, *bias);
  if (ids) entries.emplace_back(kEmbeddingsIdsKey, LazyTensor(at::tensor(*ids)));
  return entries;
}

}  // namespace tokengraft
