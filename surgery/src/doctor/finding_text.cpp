#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/doctor.h"

namespace tokengraft {

Json json_of(const std::vector<Finding>& findings) {
  auto list = Json::array();
  for (const auto& finding : findings) {
    list.push_back({{"code", finding.code},
                    {"severity", severity_name(finding.severity)},
                    {"message", finding.message},
                    {"remedy", finding.remedy},
                    {"ids", finding.ids},
                    {"fixable", static_cast<bool>(finding.fix)}});
  }
  return list;
}

std::string text_of(const std::vector<Finding>& findings) {
  if (findings.empty()) return "Every check passed.\n";
  std::string text;
  for (const auto& finding : findings) {
    text += concat(severity_name(finding.severity), " [", finding.code, "] ", finding.message, "\n  ", finding.remedy,
                   finding.fix ? " (doctor --fix mends this.)" : "", "\n");
  }
  const auto errors = std::ranges::count(findings, Severity::error, &Finding::severity);
  const auto warnings = std::ssize(findings) - errors;
  return concat(text, errors, errors == 1 ? " error, " : " errors, ", warnings,
                warnings == 1 ? " warning.\n" : " warnings.\n");
}

void warn_of(const std::vector<Finding>& findings) {
  for (const auto& finding : findings)
    warn(concat("[", finding.code, "] ", finding.message, " See 'tokengraft doctor'."));
}

}  // namespace tokengraft
