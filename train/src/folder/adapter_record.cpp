#include "folder/adapter_record.h"

#include <algorithm>

#include "tokengraft/core/error.h"

#include "folder/is_there.h"
#include "migrations/training_state.h"

namespace tokengraft {
namespace {

constexpr int kAdapterRecordVersion = 1;

}  // namespace

AdapterRecord read_adapter_record(const std::filesystem::path& folder) {
  const auto file = folder / kAdapterRecordFile;
  if (!is_there(file)) return record_of_saved_run(folder);
  auto json = parse_config(read_text(file), concat(file));
  if (json["version"] != kAdapterRecordVersion) {
    fail(ErrorKind::unsupported, file, " has version ", printable(json["version"].dump()),
         ", but this release reads version ", kAdapterRecordVersion, ".");
  }
  const auto weights = json["weights"];
  const auto exact_head = json["exact_head"];
  const auto ids = json["unseen_ids"];
  if ((weights != "none" && weights != "q8" && weights != "q4") || !exact_head.is_boolean() || !ids.is_array() ||
      !std::ranges::all_of(ids, [](const OrderedJson& id) { return id.is_number_unsigned(); })) {
    fail(ErrorKind::damaged, file,
         " must give weights as none, q8 or q4, exact_head as true or false, and a list of unseen_ids.");
  }
  return {parse_weights(weights.get<std::string>()), exact_head.get<bool>(), ids.get<std::vector<std::int64_t>>()};
}

Bytes adapter_record_bytes(const AdapterRecord& record) {
  return Bytes::of_text(dump_json({{"version", kAdapterRecordVersion},
                                   {"weights", weights_name(record.weights)},
                                   {"exact_head", record.exact_head},
                                   {"unseen_ids", record.unseen_ids}}) +
                        '\n');
}

}  // namespace tokengraft
