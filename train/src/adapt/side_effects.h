#pragma once

#include <filesystem>

#include "tokengraft/train/adapt.h"

// What `adapt` checks beside the new language.
namespace tokengraft {

/// What is asked of both models.
struct Probes {
  std::optional<DataFiles> kept;
  std::vector<std::string> prompts;  ///< With their special tokens written out.
};

/// One model's results.
struct Responses {
  std::optional<double> bits_per_byte;
  std::vector<std::string> answers;
  double seconds_per_token = 0;
};

/// The end of `kept` if there is one, else the source's own samples; questions that it wrote; and the start of
/// `sentence`.
Probes choose_probes(const Checkpoint& source, const std::optional<std::filesystem::path>& kept,
                     const std::string& sentence, const LoadOptions& options, std::uint64_t seed);

Responses respond(const Checkpoint& model, const Probes& probes, const LoadOptions& options);

/// Text that the source writes, to stand for what it is used for.
std::vector<std::string> own_texts(const Checkpoint& source, const LoadOptions& options, std::uint64_t seed);

}  // namespace tokengraft
