#include "adapt/run_record.h"

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

constexpr const char* kFile = "adapt.json";
constexpr int kVersion = 1;

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeldOutScore, bits_per_byte, tokens_per_word, tokens)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, settings, old_rows, added, before, untrained, other_seconds)

bool RunRecord::is_in(const std::filesystem::path& folder) {
  std::error_code reported_by_the_write;
  return std::filesystem::exists(folder / kFile, reported_by_the_write);
}

RunRecord RunRecord::read(const std::filesystem::path& folder) {
  const auto json = parse_json(read_text(folder / kFile), concat(folder / kFile));
  try {
    if (json.at("version") != kVersion) {
      fail(ErrorKind::unsupported, folder / kFile, " has version ", printable(json["version"].dump()),
           ", but this release reads version ", kVersion, ".");
    }
    return json.get<RunRecord>();
  } catch (const Json::exception& error) {
    fail(ErrorKind::damaged, folder / kFile, " is damaged: ", printable(error.what()), ". Start again with --force.");
  }
}

void RunRecord::write(const std::filesystem::path& folder, const WriteOptions& options) const {
  Json json = *this;
  json["version"] = kVersion;
  save_file(Bytes::of_text(dump_json(json) + '\n'), folder / kFile, options);
}

void RunRecord::require_settings(const Json& given) const {
  std::string differences;
  for (const auto& item : given.items()) {
    if (!settings.contains(item.key()) || settings[item.key()] != item.value())
      differences += (differences.empty() ? "" : ", ") + item.key();
  }
  if (differences.empty()) return;
  fail(ErrorKind::mismatch, "The saved run differs from this one in its ", differences,
       ". Resume with the command that started it, or start again with --force instead of --resume.");
}

}  // namespace tokengraft
