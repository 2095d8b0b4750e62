#pragma once

#include <filesystem>

#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

inline constexpr const char* kAdapterRecordFile = "tokengraft_adapter.json";

/// From the file in `folder`, else `record_of_saved_run`.
AdapterRecord read_adapter_record(const std::filesystem::path& folder);

/// Release 0.2 wrote no record, but the training state beside its adapter has the base's rounding.
AdapterRecord record_of_saved_run(const std::filesystem::path& folder);

Bytes adapter_record_bytes(const AdapterRecord& record);

}  // namespace tokengraft
