#include "tokengraft/train/embedder.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "embed/block_embedder.h"
#include "embed/static_embedder.h"
#include "embed/static_table.h"

namespace tokengraft {
namespace {

/// So many tokens' activations stay in a core's cache, and so many fill another device.
constexpr std::int64_t kThreadChunkTokens = 512;
constexpr std::int64_t kDeviceChunkTokens = 32768;

}  // namespace

Embedder::Embedder(const Checkpoint& base, const EmbedOptions& options, LoadOptions load,
                   const std::optional<AdapterFiles>& adapter)
    : opened_{base} {
  if (is_static_model(base)) {
    if (adapter || options.pooling.value_or(Pooling::mean) != Pooling::mean)
      fail(ErrorKind::usage, "A static model takes the mean of its rows, so `adapter` and `pooling` do not apply.");
  } else {
    load.head = false;
    load.for_training = false;
    opened_ = open_model(base, adapter, load);
  }
  read_pipeline(options);
}

Embedder::Embedder(OpenModel open, const EmbedOptions& options, AdapterChoice adapter)
    : opened_(std::move(open)), adapter_(std::move(adapter)) {
  if (!opened_.model) fail(ErrorKind::usage, "The model is not loaded.");
  read_pipeline(options);
}

void Embedder::read_pipeline(const EmbedOptions& options) {
  const auto& checkpoint = opened_.checkpoint;
  const bool is_static = is_static_model(checkpoint);
  tokenizer_ =
      std::make_shared<SentenceTokenizer>(checkpoint, is_static ? kStaticContext : model()->config().context, options);
  if (is_static) {
    const auto rows = opened_.model ? StoredStaticRows{adapted_table(*opened_.model, adapter_).detach()}
                                    : StoredStaticRows::of(checkpoint);
    require_row_for_each_id(rows.values, tokenizer_->tokenizer());
    table_ = std::make_shared<StaticEmbedder>(rows);
  }
  head_ = read_sentence_head(checkpoint, tokenizer_.get(), options);
  const auto width = is_static ? table_->width() : model()->config().hidden_size * std::ssize(head_.pooling);
  dims_ = head_.finish(at::zeros({1, width})).size(1);
}

const OpenModel& Embedder::opened() const {
  if (table_)
    fail(ErrorKind::unsupported, "This is a static model: it has no layers. 'train' trains its table on pairs.");
  return opened_;
}

const SentenceTokenizer& Embedder::tokenizer() const {
  (void)opened();
  return *tokenizer_;
}

at::Tensor Embedder::embed_ids(const std::vector<std::vector<std::int64_t>>& documents) const {
  const at::NoGradGuard no_grad;
  std::vector<std::int64_t> places;
  for (std::int64_t i = 0; i < std::ssize(documents); ++i) {
    if (!documents[i].empty()) places.push_back(i);
  }
  auto vectors = at::zeros({std::ssize(documents), dims_});
  if (places.empty()) return vectors;
  auto tokens = PackedTokens::pack(documents);
  std::erase(tokens.lengths, 0);
  const detail::ProductChoice choice(model()->precision(), detail::Products::as_for_many);
  const auto made =
      sentence_vectors(model(), head_, tokens, {adapter_},
                       model()->device().is_cpu() ? kThreadChunkTokens * at::get_num_threads() : kDeviceChunkTokens);
  return vectors.index_copy_(0, at::tensor(places), made.to(at::kCPU, at::kFloat));
}

Embeddings Embedder::embed(std::span<const std::string> texts) const {
  return embed_views(std::vector<std::string_view>(texts.begin(), texts.end()));
}

Embeddings Embedder::embed_views(std::span<const std::string_view> texts) const {
  if (table_) return table_->embed(texts, *tokenizer_, head_, dims_);
  require_all_utf8(texts);
  const auto [documents, truncated, unknown] = tokenizer_->encode(std::vector<std::string>(texts.begin(), texts.end()));
  Embeddings result{embed_ids(documents), truncated, 0, unknown};
  for (const auto& ids : documents) result.tokens += std::ssize(ids);
  return result;
}

at::Tensor Embedder::forward(std::span<const std::string> texts, const PassOptions& pass,
                             std::int64_t chunk_tokens) const {
  require_all_utf8(texts);
  if (texts.empty()) fail(ErrorKind::usage, "There are no texts to run the model on.");
  return sentence_vectors(model(), head_, PackedTokens::pack(tokenizer().encode(texts).documents), pass, chunk_tokens);
}

VectorAgreement compare_vectors(const Checkpoint& before, const Checkpoint& after, std::span<const std::string> texts,
                                const LoadOptions& options) {
  if (texts.empty()) fail(ErrorKind::usage, "There is no line of text to compare the vectors on.");
  const auto vectors_of = [&](const Checkpoint& model) {
    return unit_rows(Embedder(model, {}, options).embed(texts).vectors);
  };
  // By the distance, so that two zero vectors agree.
  const auto cosines = 1 - (vectors_of(before) - vectors_of(after)).square().sum(1) / 2;
  return {cosines.mean().item<double>(), cosines.min().item<double>(), std::ssize(texts)};
}

}  // namespace tokengraft
