#include "embed/static_table.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

TokenizerSpec required_spec(const Checkpoint& checkpoint) {
  auto spec = load_tokenizer_spec(checkpoint);
  if (!spec || spec->vocab.empty()) fail(ErrorKind::not_found, in_quotes(checkpoint.name), " has no tokenizer.");
  return std::move(*spec);
}

/// model2vec may keep a weight for each token, and let tokens share rows.
at::Tensor rows_of(const Checkpoint& checkpoint, std::int64_t ids) {
  const auto has = [&](const char* name) { return checkpoint.tensors.contains(name); };
  auto rows = checkpoint.tensor(has("embedding.weight") ? "embedding.weight" : "embeddings").map().to(at::kFloat);
  const auto one_each = [&](const char* name, const at::Tensor& tensor, std::int64_t dims) {
    if (tensor.dim() != dims || tensor.size(0) != ids)
      fail(ErrorKind::mismatch, "The tokenizer has ", ids, " ids, but the model's ", name, " has shape ",
           tensor.sizes(), ".");
    return tensor;
  };
  if (has("mapping")) {
    const auto mapping = one_each("mapping", checkpoint.tensor("mapping").load().to(at::kLong), 1);
    if (rows.dim() != 2 || ((mapping < 0) | (mapping >= rows.size(0))).any().item<bool>())
      fail(ErrorKind::damaged, "The model's mapping names rows that it lacks.");
    rows = rows.index_select(0, mapping);
  }
  one_each("table", rows, 2);
  return has("weights") ? rows * one_each("weights", checkpoint.tensor("weights").load().to(at::kFloat), 1).unsqueeze(1)
                        : rows;
}

std::size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::size_t median_length(const TokenizerSpec& spec) {
  std::vector<std::size_t> lengths;
  for (const auto& token : spec.tokens_by_id()) lengths.push_back(character_count(token));
  std::ranges::sort(lengths);
  return std::max<std::size_t>((lengths[(lengths.size() - 1) / 2] + lengths[lengths.size() / 2]) / 2, 1);
}

}  // namespace

StaticTable::StaticTable(const Checkpoint& checkpoint, const EmbedOptions& options)
    : StaticTable(checkpoint, required_spec(checkpoint), options) {}

StaticTable::StaticTable(const Checkpoint& checkpoint, const TokenizerSpec& spec, const EmbedOptions& options)
    : tokenizer_(spec), prompt_(chosen_prompt(checkpoint, options)), rows_(rows_of(checkpoint, spec.id_count())) {
  const bool is_model2vec = checkpoint.tensors.contains("embeddings");
  const auto truncation = spec.pipeline.value("truncation", OrderedJson());
  auto limit = is_model2vec             ? checkpoint.config().value("max_length", OrderedJson(kStaticMaxLength))
               : truncation.is_object() ? truncation.value("max_length", OrderedJson())
                                        : OrderedJson();
  if (options.max_len) limit = *options.max_len;
  if (!limit.is_null() && (!limit.is_number_integer() || limit < 1 || limit > INT32_MAX))
    fail(ErrorKind::usage, "`max_len` must be from 1 to ", INT32_MAX, ", not ", printable(limit.dump()), ".");
  if (!limit.is_null()) max_tokens_ = limit;
  unknown_ = spec.unknown_id();
  drops_unknown_ = is_model2vec;
  if (is_model2vec && !limit.is_null()) max_characters_ = max_tokens_ * median_length(spec);
}

SentenceTokenizer::Result StaticTable::encode(std::span<const std::string> texts) const {
  std::vector<std::string> kept;
  for (const auto& text : texts) {
    auto& whole = kept.emplace_back(prompt_ + text);
    if (whole.size() <= max_characters_) continue;
    std::size_t end = 0;
    for (std::size_t count = 0; end < whole.size() && count < max_characters_; ++count)
      end += first_character(std::string_view(whole).substr(end)).size;
    whole.resize(end);
  }
  SentenceTokenizer::Result result{tokenizer_.encode_batch(kept, {.add_special_tokens = false})};
  for (std::size_t i = 0; i < kept.size(); ++i) {
    auto& ids = result.documents[i];
    result.unknown += std::ranges::count(ids, unknown_.value_or(-1));
    if (unknown_ && drops_unknown_) std::erase(ids, *unknown_);
    result.truncated += ids.size() > max_tokens_ || kept[i].size() < prompt_.size() + texts[i].size() ? 1 : 0;
    ids.resize(std::min(ids.size(), max_tokens_));
  }
  return result;
}

at::Tensor StaticTable::means(const std::vector<SentenceTokenizer::Ids>& documents) const {
  constexpr std::int64_t kMean = 1;
  if (documents.empty()) return rows_.narrow(0, 0, 0);
  const auto tokens = PackedTokens::pack(documents);
  const auto lengths = at::tensor(tokens.lengths);
  return std::get<0>(
      at::embedding_bag(rows_, tokens.ids, lengths.cumsum(0) - lengths, /*scale_grad_by_freq=*/false, kMean));
}

}  // namespace tokengraft
