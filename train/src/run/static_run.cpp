#include "run/static_run.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/model_card.h"

#include "embed/static_table.h"
#include "loop/plan.h"
#include "run/run_folder.h"

namespace tokengraft {

TrainOptions for_static_table(TrainOptions options) {
  const auto& load = options.load;
  for (const auto& [option, is_set] :
       {std::pair("lora.rank", options.lora.has_value()), std::pair("modules", !options.modules.empty()),
        std::pair("engram.layers", options.engram.has_value()), std::pair("adapter", options.start_from.has_value()),
        std::pair("weights", load.weights != Quantization::none),
        std::pair("dtype", !load.dtype.is_automatic() && load.dtype != at::kFloat)}) {
    if (!is_set) continue;
    fail(ErrorKind::unsupported, '`', option,
         "` does not apply to a static model, which has no layers: its table trains, in f32. Drop it.");
  }
  if (!options.rows) options.rows = RowChoice{.all = true};
  if (options.rows->empty()) fail(ErrorKind::usage, "A static model has only rows to train. Drop `rows=none`.");
  return options;
}

Checkpoint trained_static_model(const TrainingRun& run) {
  auto model = with_static_rows(run.base, adapted_table(*run.model, run.adapter).detach().cpu());
  // A base that was trained has the files of its own run.
  std::erase_if(model.foreign_files, [](const auto& name) { return name == kStateFile || name == kMetricsFile; });
  record_step(model, run.base,
              concat("Trained ", run.adapter->table_rows()->ids.size(), " rows of its table on ",
                     run.data.counts().examples, " pairs."));
  return model;
}

const char* written_kind(const TrainingRun& run) { return is_static_model(run.base) ? "model" : "adapter"; }

}  // namespace tokengraft
