#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/surgery/embeddings_file.h"
#include "tokengraft/surgery/specials_file.h"
#include "tokengraft/train/adapter.h"

namespace tokengraft {

/// What to do with LLoPA specials that another program wrote. No file says where they entered its model.
enum class ForeignSpecials : std::uint8_t { refuse, slots, ignore };

/// "slots" or "ignore", in any letter case; `refuse` for an empty text.
ForeignSpecials parse_foreign_specials(std::string_view name);

/// What training knew of an adapter, and PEFT's files have no place for.
struct AdapterRecord {
  Quantization weights = Quantization::none;  ///< Of the base as it trained. It runs and merges on such weights.
  bool exact_head = false;                    ///< Beside those, the head was not in q8: it ran on a GPU, or not at all.
  std::vector<std::int64_t> unseen_ids;       ///< Tokens that edits added and the data never held, in rising order.

  [[nodiscard]] bool empty() const { return weights == Quantization::none && unseen_ids.empty(); }
};

/// A PEFT adapter or an LLoPA folder, with any Engram layers. Like a Checkpoint it is a value, and its tensors are read
/// when they are needed.
struct AdapterFiles {
  /// Opens a folder. An option or a tensor that we lack is refused by name.
  static AdapterFiles open(const std::string& source, ForeignSpecials specials = ForeignSpecials::refuse);

  /// Shares `adapter`'s tensors, but for the experts'. Takes from `base` its name and its tokenizer, if it has them.
  static AdapterFiles of(const Adapter& adapter, const Checkpoint& base = {});

  std::filesystem::path path;                    ///< Empty unless it was opened.
  OrderedJson config;                            ///< adapter_config.json; null if there is none.
  TensorMap tensors;                             ///< adapter_model.safetensors
  std::map<std::string, Bytes> tokenizer_files;  ///< Those that it was trained with.

  /// The stages that make a text's vector, as sentence-transformers reads them. A base that has none takes these.
  std::map<std::string, Bytes> pipeline_files;

  std::optional<Safetensors> engram;  ///< engram.safetensors
  std::optional<LlopaOptions> llopa;  ///< tri_info.txt and llopa_specials.pt
  std::optional<StoredEmbeddings> tables;
  std::string backbone;  ///< The name to write in an LLoPA folder's backbone.json.
  std::string card;      ///< README.md, which `of` makes if the base has one. It replaces none that a person wrote.

  AdapterRecord record;  ///< tokengraft_adapter.json

  [[nodiscard]] bool has_rows_or_lora() const { return !config.is_null() || tables; }

  /// Its parts in words, such as "an adapter (LoRA of rank 8, token rows)".
  [[nodiscard]] std::string description() const;

  /// Every file of its folder, by name.
  [[nodiscard]] std::map<std::string, Bytes> contents() const;
};

/// `folder` may exist: each file appears whole. With `force` it replaces an adapter that is there, whose files it
/// removes if it has no such part. Other files are untouched.
void save(const AdapterFiles& adapter, const std::filesystem::path& folder, const WriteOptions& options = {});
void save(const Adapter& adapter, const std::filesystem::path& folder, const WriteOptions& options = {});

/// The refusals of `save`, which also keeps off `sources`, for callers who want them before long work.
void check_target(const std::filesystem::path& folder, const AdapterFiles& adapter, const WriteOptions& options,
                  const std::vector<std::filesystem::path>& sources = {});

/// `base`, with the adapter's tokenizer and room for its rows if the adapter brings tokens that `base` lacks.
/// Throws, giving both sizes, if the vocabularies differ at an id for which the adapter has no rows.
Checkpoint fit_base(const Checkpoint& base, const AdapterFiles& adapter);

/// Attaches a stored adapter, in evaluation mode. On an error the model is as it was.
/// Engram takes from `base` the tokens that it has gained, and from `options` where its tables lie.
std::shared_ptr<Adapter> load_adapter(const std::shared_ptr<Decoder>& model, const AdapterFiles& adapter,
                                      const Checkpoint& base = {}, const LoadOptions& options = {});

// embeddings.pt and llopa_specials.pt of a loaded model, as a pass through `adapter` sees it: by default, through the
// one that is attached. LoRA is no part of either file.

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
