#include "adapt/run_record.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/vocabulary.h"

#include "folder/is_there.h"
#include "loop/plan.h"
#include "migrations/adapt_run.h"

namespace tokengraft {
namespace {

constexpr int kVersion = 2;

}  // namespace

void to_json(Json& json, const HeldOutScore& score) {
  json = {{"bits_per_byte", score.bits_per_byte ? Json(*score.bits_per_byte) : Json()},
          {"tokens_per_word", score.tokens_per_word},
          {"tokens", score.tokens}};
  if (score.cosine) json["cosine"] = *score.cosine;
  if (score.found) json.update({{"found", *score.found}, {"sources", score.sources}});
  if (score.source_cosine) json["source_cosine"] = *score.source_cosine;
}

void from_json(const Json& json, HeldOutScore& score) {
  const auto& bits = json.at("bits_per_byte");
  score = {bits.is_null() ? std::nullopt : std::optional(bits.get<double>()), json.at("tokens_per_word"),
           json.at("tokens")};
  if (json.contains("cosine")) score.cosine = json["cosine"].get<double>();
  if (json.contains("found")) score.found = json["found"].get<double>();
  score.sources = json.value("sources", score.sources);
}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, settings, old_rows, added, before, untrained, other_seconds)

bool RunRecord::is_in(const std::filesystem::path& folder) { return is_there(folder / kRunRecordFile); }

RunRecord RunRecord::read(const std::filesystem::path& folder, const Json& given, const std::filesystem::path& output) {
  const auto json = parse_json(read_text(folder / kRunRecordFile), concat(folder / kRunRecordFile));
  try {
    if (json.at("version") != kVersion && json["version"] != kOldAdaptVersion) {
      fail(ErrorKind::unsupported, folder / kRunRecordFile, " has version ", printable(json["version"].dump()),
           ", but this release reads up to version ", kVersion, ".");
    }
    auto record = json.get<RunRecord>();
    record.seconds_per_token = json.value("seconds_per_token", 0.0);
    record.written = json.value("written", record.written);
    return json["version"] == kVersion ? record : upgraded(std::move(record), folder, given, output);
  } catch (const Json::exception& error) {
    fail(ErrorKind::damaged, folder / kRunRecordFile, " is damaged: ", printable(error.what()),
         ". Start again with `force`.");
  }
}

void RunRecord::write(const std::filesystem::path& folder, const WriteOptions& options) const {
  Json json = *this;
  json["version"] = kVersion;
  json["seconds_per_token"] = seconds_per_token;
  json["written"] = written;
  save_file(Bytes::of_text(dump_json(json) + '\n'), folder / kRunRecordFile, options);
}

void RunRecord::require_base(const Checkpoint& base, const Checkpoint& extended) const {
  auto kept_rows = old_rows;
  for (const auto& token : added) kept_rows = std::min(kept_rows, token.second);
  const auto tables = find_tables(base);
  if (tables.rows != old_rows) fail_to_resume("model's vocabulary");
  for (const auto& [name, tensor] : base.tensors) {
    const auto copy = extended.tensors.find(name);
    const bool is_table = std::ranges::count(tables.all, name, &Table::name) > 0;
    const auto kept = [&](const LazyTensor& whole) { return (is_table ? whole.rows(0, kept_rows) : whole).bytes(); };
    if (copy == extended.tensors.end() || !same_bytes(kept(tensor), kept(copy->second)))
      fail_to_resume(concat("model's weights, first in ", in_quotes(name)));
  }
}

}  // namespace tokengraft
