#include "embed/static_table.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"

#include "adapters/parts.h"

namespace tokengraft {

void require_row_for_each_id(const at::Tensor& rows, const Tokenizer& tokenizer) {
  if (rows.size(0) != tokenizer.id_count())
    fail(ErrorKind::mismatch, "The tokenizer has ", tokenizer.id_count(), " ids, but the model's table has shape ",
         rows.sizes(), ".");
}

at::Tensor sum_rows(const at::Tensor& table, const at::Tensor& ids, const at::Tensor& lengths,
                    const at::Tensor& weights) {
  // Of ATen's modes, only the sum has a fast kernel on the CPU.
  constexpr std::int64_t kSum = 0;
  return std::get<0>(at::embedding_bag(table, ids, lengths.cumsum(0) - lengths, /*scale_grad_by_freq=*/false, kSum,
                                       /*sparse=*/false, weights));
}

at::Tensor mean_rows(const at::Tensor& table, const PackedTokens& tokens) {
  const auto counts = detail::upload(tokens.lengths, table.device());
  return sum_rows(table, detail::upload(tokens.ids, table.device()), counts) *
         counts.clamp_min(1).reciprocal().unsqueeze(1);
}

std::shared_ptr<Decoder> load_as_encoder(const Checkpoint& checkpoint, const LoadOptions& options) {
  const auto rows = static_rows(checkpoint);
  require_row_for_each_id(rows, SentenceTokenizer(checkpoint, kStaticContext).tokenizer());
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
