#pragma once

#include <string>
#include <vector>

#include "hub/cache_entry.h"

// What a cached copy lacks of its model.
namespace tokengraft {

/// The file that `Checkpoint::open` would take for the weights or their index; empty if there is none.
std::string cached_weights_file(const CacheEntry& entry);

/// The shards that the index of the weights names, and that are not there.
std::vector<std::string> missing_shards(const CacheEntry& entry);

/// Whether there is nothing more to fetch, the weights aside.
bool seems_complete(const CacheEntry& entry);

/// A file without which the model would load as another one, or not at all, the weights aside. Empty if the copy shows
/// no sign of such a lack.
std::string lacking_part(const CacheEntry& entry);

/// As `lacking_part`, but also a file that the model may have, where nothing shows that it has none.
std::string doubtful_part(const CacheEntry& entry);

}  // namespace tokengraft
