#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include <torch/nn/modules/embedding.h>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/surgery/row_init.h"
#include "tokengraft/surgery/vocabulary.h"

// LLoPA's specials are one [n, d] tensor a layer, as the `parameters()` of a torch::nn::ParameterList gives them.
// An LLoPA folder keeps them in llopa_specials.pt.

namespace tokengraft {

inline constexpr const char* kSpecialsFile = "llopa_specials.pt";
inline constexpr std::int64_t kMaxSpecials = 4096;

/// Draws `count` F32 vectors for each of `model`'s layers from the normal distribution fitted to its input table.
std::vector<at::Tensor> draw_specials(const Checkpoint& model, std::int64_t count, const DrawOptions& options = {},
                                      const TableHints& hints = {});

/// Overwrites `specials` with such a draw. Returns false if there are none.
bool init_specials(const std::vector<at::Tensor>& specials, const torch::nn::Embedding& input,
                   const DrawOptions& options = {});
bool init_specials(const std::vector<at::Tensor>& specials, const at::Tensor& input, const DrawOptions& options = {});

/// Returns false, and writes nothing, if there are none. A `backbone` name is written to backbone.json beside them.
bool save_specials(const std::vector<at::Tensor>& specials, const std::filesystem::path& folder,
                   const WriteOptions& options = {}, const std::string& backbone = {});

/// The file that `save_specials` writes, for one or more.
Bytes specials_bytes(const std::vector<at::Tensor>& specials);

/// Nothing if there is no such file; an error if it is damaged.
std::optional<std::vector<at::Tensor>> read_specials(const std::filesystem::path& folder);

/// Copies the file's values into `specials`. Returns false if there is no such file. Shapes or a layer count that
/// differ are an error, which changes nothing.
bool load_specials(const std::vector<at::Tensor>& specials, const std::filesystem::path& folder);

}  // namespace tokengraft
