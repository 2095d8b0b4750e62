#pragma once

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/train/adapt.h"

namespace tokengraft {

/// Copies a corpus into `folder`, as a part that trains and one that is held out, and returns a fingerprint of both.
/// Reads each file once, so any may be a pipe. Without `held_out`, the last lines of `corpus` are set aside: a tenth of
/// it, and about 8 KiB or 1,000 translations at most. With an empty `folder` nothing is written. `advice` is for a
/// corpus that is too short. A corpus that names no source gives no part.
std::string split_corpus(const DataFiles& corpus, const std::optional<DataFiles>& held_out,
                         const std::filesystem::path& folder, const char* advice = "");

/// Each path of `data`, and then its records, as data of its own.
std::vector<DataFiles> each_source(const DataFiles& data);

/// Copies all of `text` into `folder`, as `split_corpus` would hold it out, and gives the copy's path.
std::filesystem::path copy_whole(const DataFiles& text, const std::filesystem::path& folder, const std::string& stem);

/// Where the parts of a corpus are.
std::filesystem::path training_part(const std::filesystem::path& folder);
std::filesystem::path held_out_part(const std::filesystem::path& folder);

/// Whether such a part or copy does. It then holds nothing else.
bool holds_translations(const std::filesystem::path& text);

/// What a part has in the new language: its translations, or else all of it.
Corpus new_text_in(const std::filesystem::path& text);
Corpus sources_in(const std::filesystem::path& translations);

/// A score that has only the counts of tokens. Words are what lies between white space.
HeldOutScore count_tokens(const Checkpoint& model, const std::filesystem::path& text);

/// Up to `count` of the text's distinct lines, from all over it, none under half as long as the longest. A line of more
/// than `most_bytes` counts as several, cut between words if it has any.
std::vector<std::string> long_lines(const std::filesystem::path& text, std::size_t count, std::size_t most_bytes);

/// Whether `corpus` has most of the text's long lines, going by a few of them.
bool is_mostly_in(const std::filesystem::path& text, const std::filesystem::path& corpus);

/// A line of the text that suits the report, or the start of one.
std::string sample_sentence(const std::filesystem::path& text);

}  // namespace tokengraft
