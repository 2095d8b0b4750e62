#pragma once

#include <filesystem>

#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

inline constexpr const char* kAdapterRecordFile = "tokengraft_adapter.json";

/// From the file in `folder`, else `record_of_saved_run`.
AdapterRecord read_adapter_record(const std::filesystem::path& folder);

Bytes adapter_record_bytes(const AdapterRecord& record);

}  // namespace tokengraft
