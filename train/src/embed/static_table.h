#pragma once

#include "tokengraft/io/load_model.h"
#include "tokengraft/io/sentence_pipeline.h"

// How a static model is fitted and trained.
namespace tokengraft {

using TokenLists = std::vector<SentenceTokenizer::Ids>;

void require_row_for_each_id(const at::Tensor& rows, const Tokenizer& tokenizer);

/// [lengths, width]: the sum of each run of `ids`' rows, each times any weight that it has in `weights`.
at::Tensor sum_rows(const at::Tensor& table, const at::Tensor& ids, const at::Tensor& lengths,
                    const at::Tensor& weights = {});

/// [documents, width], with gradients to the table. An empty document has zeros.
at::Tensor mean_rows(const at::Tensor& table, const PackedTokens& tokens);

/// The table as an encoder with no layers, so that an Adapter can hold its rows and a Trainer train them.
std::shared_ptr<Decoder> load_as_encoder(const Checkpoint& checkpoint, const LoadOptions& options);

/// Such an encoder's whole table, with gradients to the rows that the adapter trains.
at::Tensor adapted_table(const Decoder& model, const AdapterChoice& adapter);

}  // namespace tokengraft
