#include "embed/static_table.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"

#include "adapters/parts.h"

namespace tokengraft {
namespace {

/// So many texts' vectors stay in a core's cache from their sums to their last stage.
constexpr std::int64_t kBlockTexts = 256;

at::Tensor means_of(const at::Tensor& table, const at::Tensor& ids, const std::vector<std::int64_t>& lengths) {
  const auto counts = at::tensor(lengths, at::kLong).to(table.device());
  return sum_rows(table, ids.to(table.device()), counts) * counts.clamp_min(1).reciprocal().unsqueeze(1);
}

}  // namespace

at::Tensor checked_static_rows(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  auto rows = static_rows(checkpoint);
  if (rows.size(0) != tokenizer.id_count())
    fail(ErrorKind::mismatch, "The tokenizer has ", tokenizer.id_count(), " ids, but the model's table has shape ",
         rows.sizes(), ".");
  return rows;
}

at::Tensor sum_rows(const at::Tensor& table, const at::Tensor& ids, const at::Tensor& lengths,
                    const at::Tensor& weights) {
  // Of ATen's modes, only the sum has a fast kernel on the CPU.
  constexpr std::int64_t kSum = 0;
  return std::get<0>(at::embedding_bag(table, ids, lengths.cumsum(0) - lengths, /*scale_grad_by_freq=*/false, kSum,
                                       /*sparse=*/false, weights));
}

at::Tensor mean_rows(const at::Tensor& table, const PackedTokens& tokens) {
  return means_of(table, tokens.ids, tokens.lengths);
}

at::Tensor static_vectors(const at::Tensor& table, const SentenceHead& head, std::int64_t dims,
                          const TokenLists& documents) {
  auto vectors = at::empty({std::ssize(documents), dims}, at::kFloat);
  at::parallel_for(0, std::ssize(documents), kBlockTexts, [&](std::int64_t begin, std::int64_t end) {
    std::vector<std::int64_t> ids;
    std::vector<std::int64_t> lengths;
    for (auto first = begin; first < end; first += kBlockTexts) {
      ids.clear();
      lengths.clear();
      for (const auto& document : std::span(documents).subspan(first, std::min(kBlockTexts, end - first))) {
        ids.insert(ids.end(), document.begin(), document.end());
        lengths.push_back(std::ssize(document));
      }
      vectors.narrow(0, first, std::ssize(lengths))
          .copy_(head.finish(means_of(table, at::tensor(ids, at::kLong), lengths)));
    }
  });
  return vectors;
}

std::shared_ptr<Decoder> load_as_encoder(const Checkpoint& checkpoint, const LoadOptions& options) {
  const auto rows = checked_static_rows(checkpoint, SentenceTokenizer(checkpoint, kStaticContext).tokenizer());
  const DecoderConfig config{.family = "static",
                             .vocab_size = rows.size(0),
                             .hidden_size = rows.size(1),
                             .context = kStaticContext,
                             .tied_head = true,
                             .encoder = EncoderConfig(),
                             .has_head = false,
                             .names = {.table = "embedding"}};
  const auto read = [&](const std::string&, const Shape&) { return rows.to(options.device); };
  return std::make_shared<Decoder>(config, read, at::kFloat, options.ops);
}

at::Tensor adapted_table(const Decoder& model, const AdapterChoice& adapter) {
  const auto& stored = model.input_table().table().weight.stored();
  const auto hooks = adapter.hooks().value_or(model.default_hooks());
  const auto trained = hooks ? rows_in(*hooks).table : std::nullopt;
  if (!trained) return stored;
  return trained->whole() ? trained->values
                          : stored.index_copy(0, at::tensor(trained->ids).to(stored.device()), trained->values);
}

}  // namespace tokengraft
