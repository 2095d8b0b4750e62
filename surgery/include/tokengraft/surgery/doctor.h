#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

enum class Severity : std::uint8_t {
  error,    ///< The model fails to load, or gives wrong results.
  warning,  ///< It works, but holds a trap; or the evidence is not certain.
};

struct Finding {
  std::string code;  ///< Stable, such as "ids-without-rows". docs/doctor.md lists them.
  Severity severity = Severity::error;
  std::string message;
  std::string remedy;
  std::vector<std::int64_t> ids;         ///< The tokens concerned, if it is about tokens.
  std::function<void(Checkpoint&)> fix;  ///< Mends the checkpoint that was examined. Empty unless that is safe.
};

struct DoctorOptions {
  bool quick = false;  ///< Only table sizes and special ids: no weight is read and no text is tokenized.
  TableHints hints;
  /// Also checks that the model can draft for this one, which needs no weights. Throws if the two cannot be compared.
  std::optional<Checkpoint> draft_for;
};

/// Checks a model, whoever made it, in bounded memory. Errors come first. A file that cannot be read is a finding.
std::vector<Finding> doctor(const Checkpoint& model, const DoctorOptions& options = {});

/// Runs the quick checks on a result before it is saved, as `apply` and `merge` do. Throws for an error that `source`
/// does not have, and warns of the other findings. `tokenizer`, if given, is the result's, which is then not read
/// again.
void require_sound(const Checkpoint& result, const Checkpoint& source, const TableHints& hints = {},
                   const TokenizerSpec* tokenizer = nullptr);

struct Repair {
  Checkpoint model;  ///< As lazy as its source: `save` it.
  std::vector<Finding> fixed;
  std::vector<Finding> remaining;  ///< What `doctor` finds in `model`.
};

/// Applies every safe fix.
Repair repair(const Checkpoint& model, const DoctorOptions& options = {});

bool has_error(const std::vector<Finding>& findings);

/// As `doctor --json` lists them; as it prints them for people; as warnings.
Json json_of(const std::vector<Finding>& findings);
std::string text_of(const std::vector<Finding>& findings);
void warn_of(const std::vector<Finding>& findings);

/// "error" or "warning".
const char* severity_name(Severity severity);

/// Which rows a training run will update.
struct TrainingRows {
  std::vector<std::int64_t> table;
  std::vector<std::int64_t> head;
};

/// The chat template's tokens that were certainly never trained, and that `training` leaves out. Rising.
std::vector<std::int64_t> untrained_chat_ids(const Checkpoint& model, const TrainingRows& training = {});

}  // namespace tokengraft
