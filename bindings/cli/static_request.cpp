#include "static_request.h"

#include "tokengraft/core/error.h"
#include "tokengraft/core/progress.h"

#include "written_results.h"

namespace tokengraft::cli {

Json StaticRequest::run(const Checkpoint& base) const {
  auto chosen = options;
  if (!corpus.files.empty() || !corpus.texts.empty()) chosen.corpus = corpus;
  if (!chosen.corpus && !corpus.columns.empty()) fail(ErrorKind::usage, "`columns` needs `corpus`.");
  // The fit averages the teacher's rounding away, and nearly all of its time is the teacher's.
  chosen.load.set_dtype(dtype.value_or(chosen.corpus ? "auto" : ""));
  if (stored_dtype) chosen.stored_dtype = parse_table_dtype(*stored_dtype);
  auto read = base;
  read.other_sources.insert(read.other_sources.end(), corpus.files.begin(), corpus.files.end());
  check_target(output, read, save);

  Json json = {{"fit", nullptr}};
  chosen.on_fitted = [&](const StaticFit& fit) {
    json["fit"] = {{"lines", fit.lines},
                   {"probes", fit.probes},
                   {"teacher_tokens", fit.teacher_tokens},
                   {"cosine_before", fit.cosine_before ? Json(*fit.cosine_before) : Json()},
                   {"cosine_after", fit.cosine_after ? Json(*fit.cosine_after) : Json()}};
  };
  ProgressBar bar("embed");
  chosen.on_progress = [&](double fraction) { bar.update(fraction); };
  const auto model = static_model(base, chosen);
  tokengraft::save(model, output, save);
  const auto& table = model.tensor("embeddings");
  json.update({{"rows", table.shape()[0]}, {"dims", table.shape()[1]}, {"dtype", dtype_name(table.dtype())}});
  return json;
}

}  // namespace tokengraft::cli
