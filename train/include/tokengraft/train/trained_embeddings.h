#pragma once

#include <filesystem>

#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/train/adapter.h"

// embeddings.pt and llopa_specials.pt of a loaded model, as a pass through `adapter` sees it: by default, through the
// one that is attached. LoRA is no part of either file.

namespace tokengraft {

/// The input table, then any head and its bias, with the adapter's rows in them. Each is a copy on the CPU, in at least
/// f32. A head that is the table is left out.
std::vector<LiveTable> tables_in_use(const Decoder& model, const AdapterChoice& adapter = {});

/// Writes those. Trained rows of a per-layer table are refused, as the file has no place for them.
void save_embeddings(const Decoder& model, const std::filesystem::path& folder,
                     const SaveEmbeddingsOptions& options = {}, const AdapterChoice& adapter = {});
void save_embeddings(const Adapter& adapter, const std::filesystem::path& folder,
                     const SaveEmbeddingsOptions& options = {});

/// The rows that train go into the adapter, and the others into the model. False if there is no such file. A file with
/// another number of rows is an error, which changes nothing: load that into the Checkpoint.
bool load_embeddings(Decoder& model, const std::filesystem::path& folder, const AdapterChoice& adapter = {});
bool load_embeddings(Adapter& adapter, const std::filesystem::path& folder);

/// The very tensors, for `save_specials`, `load_specials` and `init_specials`. Empty if there are none.
std::vector<at::Tensor> specials_in_use(const Decoder& model, const AdapterChoice& adapter = {});

}  // namespace tokengraft
