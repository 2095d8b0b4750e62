#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/io/documents.h"
#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

inline constexpr std::int64_t kDefaultStaticDims = 256;
inline constexpr std::int64_t kDefaultTeacherTokens = 2'000'000;

/// How a table was fitted.
struct StaticFit {
  std::int64_t lines = 0;   ///< Of the corpus: distinct ones, and a long one counts for each of its parts.
  std::int64_t probes = 0;  ///< Short texts that were made up around the tokens which those seldom hold.
  std::int64_t teacher_tokens = 0;
  /// The mean cosine to the teacher's reduced vectors, on a hundredth of the lines, which is held out. Nothing if there
  /// are under 100.
  std::optional<double> cosine_before;
  std::optional<double> cosine_after;
};

struct StaticOptions {
  std::optional<std::int64_t> dims;     ///< By default kDefaultStaticDims, or all that the model has if that is fewer.
  std::vector<std::string> vocabulary;  ///< Words and phrases to give rows of their own, beside the model's tokens.
  std::optional<AdapterFiles> adapter;
  LoadOptions load;
  std::function<void(double fraction)> on_progress;

  std::optional<Corpus> corpus;  ///< Text to fit the table on. It needs no labels, and is read once.
  /// The most tokens that the model runs on for that: kDefaultTeacherTokens. A larger corpus is sampled.
  std::optional<std::int64_t> teacher_tokens;
  std::function<void(const StaticFit& fit)> on_fitted;
  DType stored_dtype = DType::F32;  ///< Or F16, or I8 with a scale for each row.
};

/// A model2vec model, to `save`. A token's row is the vector that `base` gives it alone, reduced by PCA, and made small
/// if the token is common: it is weighed by a / (a + p), with a = 0.0001 and p from Zipf's law on its id. With a
/// corpus, the rows are then fitted so that the mean of a text's rows points as the vector that `base` gives the text.
Checkpoint static_model(const Checkpoint& base, const StaticOptions& options = {});

}  // namespace tokengraft
