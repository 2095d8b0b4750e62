#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "tokengraft/io/load_model.h"
#include "tokengraft/train/adapter_files.h"
#include "tokengraft/train/engram_adapter.h"
#include "tokengraft/train/open_model.h"
#include "tokengraft/train/trainer.h"

namespace tokengraft {

/// In a group, they are called in every process.
struct TrainCallbacks {
  std::function<void(const Adapter& adapter, const TrainingData& data)> on_start;  ///< Once all input is checked.
  std::function<void(const StepReport& step, const TrainingSummary& so_far)> on_step;
  std::function<void(std::int64_t step)> on_checkpoint;
  /// Asked after each step. If it says so in any process, the run saves a checkpoint and returns.
  std::function<bool()> should_stop;
};

struct TrainOptions {
  AdapterOptions adapter;              ///< What trains, beside what `start_from` holds.
  bool new_rows = false;               ///< Adds the ids that edits recorded in the base to `adapter.rows`.
  std::optional<EngramRecipe> engram;  ///< Adds to `adapter.engrams`.
  /// So many specials a layer: those of `start_from`, else of a llopa_specials.pt put in the folder, else drawn.
  std::optional<std::int64_t> specials;
  LlopaChoice llopa;
  std::optional<AdapterFiles> start_from;  ///< An adapter to train further, with a fresh optimiser.
  /// Lets the data hold a chat template's tokens whose rows were never trained and will not train.
  bool allow_untrained_tokens = false;
  LoadOptions load;
  bool choose_dtype = false;  ///< `faster_dtype` stands in for `load.dtype`; a resumed run keeps the one it had.
  DataOptions data;
  TrainerOptions trainer;

  std::optional<std::filesystem::path> eval_data;  ///< Scored at the end, and every `eval_every` steps.
  std::optional<std::int64_t> eval_every;
  std::optional<std::int64_t> save_every;  ///< The end and a stop are always saved.
  bool resume = false;
  WriteOptions write;
  TrainCallbacks callbacks;

  /// Throws, naming the option, if one is out of range or two conflict.
  void validate() const;
};

struct TrainResult {
  TrainingSummary summary;  ///< Of the whole run, with what came before a resume.
  DataCounts data;
  std::optional<double> eval_loss;  ///< Of the final weights.
  at::ScalarType dtype = at::kFloat;
  bool stopped = false;  ///< Before its last step.
};

/// Trains an adapter for `base` on a data file. Writes the adapter, metrics.jsonl and training_state.safetensors into
/// `folder`, whose other files are untouched. Nothing is written until all input is checked.
/// In a group the first process writes, and to resume all must see its folder.
TrainResult train(const Checkpoint& base, const std::filesystem::path& data, const std::filesystem::path& folder,
                  const TrainOptions& options);

/// Each step's loss, from the metrics in a folder that `train` wrote. Empty if it has none.
std::vector<double> logged_losses(const std::filesystem::path& folder);

/// Times a layer-sized product on `device`: bf16 if it is clearly faster there, else f32.
at::ScalarType faster_dtype(at::Device device);

}  // namespace tokengraft
