#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tokengraft/surgery/doctor.h"
#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

struct AdapterDiagnosis {
  std::vector<Finding> findings;  ///< Of the adapter, and of `model`. None has a fix.
  Checkpoint model;               ///< The base as the adapter changes it; the base itself if the adapter does not fit.
  std::vector<std::int64_t> trained_ids;  ///< Empty if it trains no rows, or all of them.
};

/// Checks an adapter that we or PEFT wrote, and the model that it makes of `base`.
AdapterDiagnosis doctor_adapter(const Checkpoint& base, const std::string& adapter, const DoctorOptions& options = {});

/// If `source` is a folder with an adapter and no model's config, the base that the adapter names.
std::optional<std::string> named_base(const std::string& source);

}  // namespace tokengraft
