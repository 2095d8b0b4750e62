#pragma once

#include <string>

#include "tokengraft/train/adapter_files.h"

// The part of an adapter that PEFT reads: `config` and `tensors`.

namespace tokengraft {

AdapterFiles open_peft_files(const std::string& source);

/// `config` stays null if PEFT would have nothing to read.
AdapterFiles peft_files_of(const Adapter& adapter, const Checkpoint& base, bool with_rows);

/// Gives `files` what the adapter that they were trained from has for `model`'s towers, where nothing trains.
void keep_tower_tensors(AdapterFiles& files, const AdapterFiles& start, const DecoderConfig& model);

}  // namespace tokengraft
