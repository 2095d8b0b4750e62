#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/gguf_file.h"
#include "formats/gguf/read/gguf_header.h"
#include "formats/gguf/weights.h"

namespace tokengraft {

/// What llama.cpp makes of an embedding model's last states.
struct GgufPooling {
  std::int64_t type = 0;          ///< Its number for the pooling.
  std::vector<GgufTensor> dense;  ///< EmbeddingGemma's two matrices, which follow that, or none.
  OrderedJson prompts;            ///< By name, or null. llama.cpp does not read them.

  void set_keys(GgufFile& file, const GgufArchitecture& architecture) const;
};

/// Of an encoder or a sentence-transformers folder; nothing for any other model. Refuses a pipeline whose vectors
/// llama.cpp would not give.
std::optional<GgufPooling> gguf_pooling(const Checkpoint& checkpoint, const GgufArchitecture& architecture,
                                        const DecoderConfig& model, DType dtype);

/// From the tensors of a file that are such matrices to their names in `stage_weights`, in order: both or none.
std::vector<TensorLink> dense_links(const GgufHeader& header, const GgufArchitecture& architecture);

/// The files of the pipeline that gives llama.cpp's vectors. Empty if the file asks for no step of one.
std::map<std::string, Bytes> stored_pipeline(const GgufHeader& header, const GgufArchitecture& architecture);

}  // namespace tokengraft
