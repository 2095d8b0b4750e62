#pragma once

#include <string>
#include <vector>

#include "hub/cache_entry.h"

// Runs `hf download`, of huggingface_hub 0.34 or later, with no shell.
namespace tokengraft {

/// Fetches the files that match two or more globs. Returns what went wrong, with the command to run by hand; empty if
/// nothing did. `hf` also reports success when it cannot reach the Hub and the cache holds any part of the model.
std::string download_files(const HubName& name, const std::vector<std::string>& globs);

/// Whether the Hub answers, which is found by fetching one small `file` anew.
bool hub_answers(const HubName& name, const std::string& file);

/// The glob that matches just `file`.
std::string literal_glob(const std::string& file);

}  // namespace tokengraft
