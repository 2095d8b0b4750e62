#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/surgery/tables.h"

namespace tokengraft {

struct VocabEdit;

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
};

/// Checks a model, whoever made it, in bounded memory. Errors come first. A file that cannot be read is a finding.
std::vector<Finding> doctor(const Checkpoint& model, const DoctorOptions& options = {});

/// The quick checks on the result of `apply(edit, base)`, without reading its tokenizer again.
std::vector<Finding> check_edit(const VocabEdit& edit, const Checkpoint& edited);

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
