#include "merge/merged_gguf.h"

#include <cmath>

#include "tokengraft/core/error.h"
#include "tokengraft/io/gguf_rewrite.h"

#include "merge/rounding_meter.h"

namespace tokengraft {

MergeOptions options_before_blocks(const Checkpoint& base, const std::filesystem::path& target, MergeOptions options) {
  require_quantizable(target, options.quantization);
  if (options.quantization != GgufQuantization::none || stays_gguf(base, target)) options.dtype = DType::F32;
  return options;
}

MergeReport write_merged_gguf(const Checkpoint& merged, const std::filesystem::path& target,
                              const MergeOptions& options,
                              const std::function<MergeReport(const Checkpoint& written)>& report_on) {
  const WriteOptions write{.force = options.save.force, .sync = options.save.sync};
  std::optional<RewrittenGguf> rewritten;
  if (merged.gguf) {
    rewritten = rewritten_gguf(merged, {options.dtype, options.quantization});
    save_file(rewritten->bytes, target, write);
  } else {
    convert(merged, target, {.write = write, .quantization = options.quantization});
  }
  const auto written = Checkpoint::open(target);
  auto report = report_on(written);
  report.stored_type = gguf_table_type(written);
  if (rewritten) {
    report.largest_rounding = rewritten->largest_rounding;
    report.relative_rounding = rewritten->relative_rounding;
  }
  if (rewritten && rewritten->share_lost > kNotableRounding) {
    warn(concat("Rounding takes back ", std::llround(100 * rewritten->share_lost),
                "% of what the adapter changed. Merge with `dtype=q8_0`, or without `dtype`, to keep it."));
  }
  if (!rewritten) warn_of_rounding(report);
  return report;
}

}  // namespace tokengraft
