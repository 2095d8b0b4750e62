#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "run/score_history.h"
#include "tasks/task.h"

namespace tokengraft {

/// What a page shows of a run, besides its result.
struct RunEvidence {
  std::span<const StepScores> scores;
  std::vector<Answer> first_answers;  ///< At step 0.
  std::vector<Answer> answers;        ///< To the same prompts, by the adapter that was written.
  bool diverged = false;
};

/// FOLDER.report.html. It quotes the data, so it lies beside the folder that may be published.
class RunPage {
 public:
  /// Refuses a place that is one of `sources`, and without `force` a file there that is no report.
  RunPage(const std::filesystem::path& folder, const WriteOptions& options,
          const std::vector<std::filesystem::path>& sources);

  /// Returns its path. Where no file can be made beside the folder, it warns and returns an empty one.
  [[nodiscard]] std::filesystem::path write(const TrainingRun& run, const DataFiles& data, const TrainResult& result,
                                            const RunEvidence& evidence) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path path_;
  bool syncs_;
};

}  // namespace tokengraft
