#include <iomanip>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/add_tokens.h"

#include "output_flags.h"

namespace tokengraft::cli {
namespace {

class MakeCodes final : public Command {
  void declare(Flags& flags) override {
    flags.require("VECTORS", &vectors_, "A .npy or .safetensors matrix with a row for each item, as 'embed' writes");
    output_.declare(flags, "F.jsonl, for a code on each line. The centroids go in F.centroids.safetensors");
    flags.add("--levels", &options_.levels, "How many times to cluster what is left of the vectors");
    flags.add("--size", &options_.size, "The most clusters in a level");
    flags.add("--seed", &options_.seed, "Seeds the clustering");
  }

  Result run() override {
    const std::filesystem::path vectors = vectors_;
    Codes::check_targets(output_.path, output_.write_options(), {vectors});
    const auto made = make_codes(vectors, options_);
    made.save(output_.path, output_.write_options());

    const auto count = made.codes.size(0);
    const auto sizes = (made.codes.amax(0) + 1).contiguous();
    const auto tokens = sizes.sum().item<std::int64_t>();
    const bool is_numbered = made.codes.size(1) > options_.levels;
    const auto collisions = is_numbered ? made.codes.select(1, -1).count_nonzero().item<std::int64_t>() : 0;
    const auto centroids = Codes::centroids_file(output_.path).string();
    Result result{{{"output", output_.path},
                   {"centroids", centroids},
                   {"count", count},
                   {"sizes", std::vector(sizes.const_data_ptr<std::int64_t>(),
                                         sizes.const_data_ptr<std::int64_t>() + sizes.numel())},
                   {"tokens", tokens},
                   {"collisions", collisions},
                   {"errors", made.errors}}};
    for (std::size_t level = 0; level < made.errors.size(); ++level) {
      result.text += concat("Level ", level + 1, ": ", made.centroids[level].size(0), " clusters leave ", std::fixed,
                            std::setprecision(1), 100 * made.errors[level], "% of the variance.\n");
    }
    if (is_numbered) result.text += concat("One more level tells apart ", collisions, " that repeat a code.\n");
    result.text += concat("Wrote ", count, " codes, of ", tokens, " tokens, to ", printable(output_.path),
                          ", and their centroids to ", printable(centroids), ".\n");
    return result;
  }

  std::string vectors_;
  OutputFlags output_;
  CodeOptions options_;
};

const Registration<MakeCodes> codes_command("embeddings codes", "Give each vector a code of its own, by k-means");

}  // namespace
}  // namespace tokengraft::cli
