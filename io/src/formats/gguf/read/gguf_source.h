#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/read/gguf_header.h"
#include "formats/gguf/tensor_links.h"

namespace tokengraft {

class LinkedTensor;

/// What a checkpoint remembers of the GGUF file that it was opened from.
struct GgufSource {
  GgufHeader header;

  /// Where each of `opened_tensors` comes from. Tensors that stand for settings, as rope_freqs does, have none.
  std::vector<TensorLink> links;

  /// The same for the weights of its pipeline's stages, which are among `opened_files`.
  std::vector<TensorLink> stage_links;

  /// As they were opened, so that a change can be told. Each is one extent.
  TensorMap opened_tensors;
  std::map<std::string, Bytes> opened_files;

  /// Those of them that are in blocks, in a model that we run.
  std::map<std::string, std::shared_ptr<const LinkedTensor>> quantized;

  /// That of the opened tokenizer.json.
  std::optional<TokenizerSpec> tokenizer;

  /// Why it is no model that we run, or else empty. Its tensors then have the file's names and layouts.
  std::string why_not_run;

  /// Why its text cannot be cut, or else empty. `tokenizer` may still hold its tokens and merges.
  std::string why_no_tokenizer;
};

/// Whether two runs of bytes are the same extents of the same sources. Nothing is read.
bool same_extents(const Bytes& a, const Bytes& b);

/// The file as transformers would hold the model: its tensors, widened as they are read, with a config and tokenizer.
Checkpoint open_gguf(GgufHeader header);

// These take a checkpoint of any format, and do nothing for one that is not of a GGUF file.

/// Refuses a model that we do not run.
void require_runnable(const Checkpoint& checkpoint);

/// Refuses one that transformers could not load from a folder.
void require_folder_form(const Checkpoint& checkpoint);

/// The file's own tokenizer, while it is still the checkpoint's. Refuses one of a kind that we cannot read.
std::optional<TokenizerSpec> opened_tokenizer(const Checkpoint& checkpoint);

/// Null unless that tensor is still the file's, and is in blocks there.
const LinkedTensor* quantized_tensor(const Checkpoint& checkpoint, const std::string& name);

}  // namespace tokengraft
