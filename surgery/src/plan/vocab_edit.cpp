#include "tokengraft/surgery/vocab_edit.h"

#include <algorithm>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

constexpr const char* kRecordFile = "tokengraft.json";
constexpr int kRecordVersion = 1;

}  // namespace

std::vector<std::int64_t> VocabEdit::fresh_ids() const {
  std::vector<std::int64_t> ids;
  for (std::int64_t id = 0; id < new_rows(); ++id) {
    if (kept[id] == kFresh) ids.push_back(id);
  }
  return ids;
}

std::vector<std::int64_t> VocabEdit::old_to_new() const {
  if (kept.empty() || old_token_rows < 1 || old_token_rows > old_rows)
    fail(ErrorKind::usage, "The edit must have rows, and old tokens among its old rows.");
  std::vector<std::int64_t> ids(old_rows, -1);
  for (auto id = new_rows(); id-- > 0;) {
    if (kept[id] < kFresh || kept[id] >= old_rows)
      fail(ErrorKind::usage, "The edit keeps row ", kept[id], " of a table of ", old_rows, " rows.");
    if (kept[id] == kFresh && !initializer) fail(ErrorKind::usage, "The edit has fresh rows but no initialiser.");
    if (kept[id] != kFresh) ids[kept[id]] = id;
  }
  return ids;
}

std::vector<std::int64_t> recorded_new_ids(const Checkpoint& checkpoint) {
  if (!checkpoint.files.contains(kRecordFile)) return {};
  auto record = checkpoint.config(kRecordFile);
  if (record["version"] != kRecordVersion) {
    fail(ErrorKind::unsupported, kRecordFile, " has version ", printable(record["version"].dump()),
         ", but this release reads version ", kRecordVersion, ".");
  }
  const auto& ids = record["new_ids"];
  if (!ids.is_array() ||
      !std::ranges::all_of(ids, [](const OrderedJson& id) { return id.is_number_unsigned() && id < kMaxRows; })) {
    fail(ErrorKind::damaged, kRecordFile, " must list ids under new_ids.");
  }
  return ids;
}

void record_new_ids(Checkpoint& checkpoint, const std::vector<std::int64_t>& ids) {
  checkpoint.files.erase(kRecordFile);
  if (ids.empty()) return;
  const std::set<std::int64_t> sorted(ids.begin(), ids.end());
  checkpoint.files[kRecordFile] = Bytes::of_text(dump_json({{"version", kRecordVersion}, {"new_ids", sorted}}) + '\n');
}

}  // namespace tokengraft
