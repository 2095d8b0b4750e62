#pragma once

#include <string>

namespace tokengraft {

// The two kinds of a Checkpoint's files whose role is `FileRole::card`.

/// A card, in any language, or one of its pictures. It is true of no other model.
bool describes_model(const std::string& file);

/// A licence, or another notice that goes with whatever is made of the model.
bool is_licence_file(const std::string& file);

}  // namespace tokengraft
