#include "tokengraft/io/tri_info.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <sstream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"
#include "tokengraft/io/without_space.h"

namespace tokengraft {
namespace {

constexpr const char* kFilesKey = "tokengraft_files";

using Setting = std::pair<std::string_view, std::string_view>;

/// The settings that have one value here.
constexpr auto kFixed = std::to_array<Setting>({
    {"prefill_mode", "lower"},
    {"prefill_attn", "causal"},
    {"user_prefill", "full"},
    {"no_upper_attn", "false"},
    {"tokengraft_version", "1"},
});

/// The same, but only read: LLoPA's own trainer writes them for the plain method.
constexpr auto kImplied = std::to_array<Setting>({{"capsule_llopa_enabled", "1"}, {"fusion_mode", "upper_only"}});

bool is_off(const std::string& value) {
  static const std::set<std::string> off = {"", "false", "0", "-1", "off", "none"};
  return off.contains(value);
}

/// Trimmed, and in lower case.
std::string folded(std::string_view text) { return lower_case(without_space(text)); }

std::map<std::string, std::string> settings_in(const std::filesystem::path& file) {
  auto text = read_text(file);
  require_utf8(text, concat(file));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::ranges::replace(text, '\r', '\n');
  std::map<std::string, std::string> settings;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    line = folded(line);
    if (line.empty() || line.starts_with('#')) continue;
    const auto equals = line.find('=');
    if (equals == std::string::npos) fail(ErrorKind::damaged, file, ": ", in_quotes(line), " is not key=value.");
    const auto value = folded(line.substr(equals + 1));
    const auto [entry, added] = settings.emplace(folded(line.substr(0, equals)), value);
    if (entry->second != value) fail(ErrorKind::damaged, file, " gives ", in_quotes(entry->first), " two values.");
  }
  return settings;
}

std::int64_t lower_k_in(const std::filesystem::path& file, const std::string& value) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error != std::errc{} || end != value.data() + value.size())
    fail(ErrorKind::damaged, file, ": lower_k must be a whole number, not ", in_quotes(value), ".");
  return number;
}

SystemPrefill system_prefill_in(const std::filesystem::path& file, const std::string& value) try {
  return parse_system_prefill(value);
} catch (const Error& error) {
  fail(error.kind(), file, ": ", error.what());
}

void require_implemented(const std::filesystem::path& file, const std::string& key, const std::string& value) {
  if (std::ranges::count(kImplied, Setting(key, value)) > 0) return;
  const auto fixed = std::ranges::find(kFixed, key, &Setting::first);
  if (fixed == kFixed.end()) {
    if (is_off(value)) return;
    fail(ErrorKind::unsupported, file, " sets ", in_quotes(key), " to ", in_quotes(value),
         ", which is not supported. If that does not change what the model computes, delete the line.");
  }
  if (value == fixed->second || (fixed->second == "false" && is_off(value))) return;
  fail(ErrorKind::unsupported, file, " sets ", key, " to ", in_quotes(value), ". Supported: ", fixed->second, ".");
}

}  // namespace

TriInfo TriInfo::read(const std::filesystem::path& file) {
  TriInfo info{.files = files_in(file)};
  for (const auto& [key, value] : settings_in(file)) {
    if (key == "lower_k") {
      info.lower_k = lower_k_in(file, value);
    } else if (key == "system_prefill") {
      info.system_prefill = system_prefill_in(file, value);
    } else if (key != kFilesKey) {
      require_implemented(file, key, value);
    }
  }
  return info;
}

std::optional<std::set<std::string>> TriInfo::files_in(const std::filesystem::path& file) {
  const auto settings = settings_in(file);
  if (!settings.contains(kFilesKey)) return std::nullopt;
  std::set<std::string> files;
  std::istringstream list(settings.at(kFilesKey));
  for (std::string name; std::getline(list, name, ',');) files.insert(folded(name));
  return files;
}

std::string TriInfo::text() const {
  std::string text;
  if (lower_k) text += concat("lower_k=", *lower_k, '\n');
  if (system_prefill) text += concat("system_prefill=", system_prefill_name(*system_prefill), '\n');
  for (const auto& [key, value] : kFixed) text += concat(key, '=', value, '\n');
  if (!files) return text;
  std::string list;
  for (const auto& name : *files) list += (list.empty() ? "" : ",") + name;
  return concat(text, kFilesKey, '=', list, '\n');
}

}  // namespace tokengraft
