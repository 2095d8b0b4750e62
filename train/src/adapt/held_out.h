#pragma once

#include "tokengraft/train/adapt.h"

namespace tokengraft {

/// Copies a corpus into `folder`, as a part that trains and one that is held out, and returns a fingerprint of both.
/// Reads each file once, so any may be a pipe. Without `held_out`, the last lines of `corpus` are set aside: a tenth of
/// it, and about 8 KiB at most. With an empty `folder` nothing is written. `advice` is for a corpus that is too short.
std::string split_corpus(const DataFiles& corpus, const std::optional<DataFiles>& held_out,
                         const std::filesystem::path& folder, const char* advice = "");

/// Where those parts are.
std::filesystem::path training_part(const std::filesystem::path& folder);
std::filesystem::path held_out_part(const std::filesystem::path& folder);

/// A score that has only the counts of tokens. Words are what lies between white space.
HeldOutScore count_tokens(const Checkpoint& model, const std::filesystem::path& text);

/// A line of the text that suits the report, or the start of one.
std::string sample_sentence(const std::filesystem::path& text);

}  // namespace tokengraft
