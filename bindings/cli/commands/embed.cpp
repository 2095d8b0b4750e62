#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/train/embedder.h"

#include "data_flags.h"
#include "model_flags.h"
#include "output_flags.h"
#include "quantize_flags.h"
#include "run_flags.h"
#include "written_results.h"

namespace tokengraft::cli {
namespace {

class Embed final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add("--text", &texts_, "A text to embed; repeats");
    data_.declare(flags, "--data", "A text on each line, or in each record", false);
    output_.declare(flags, "The .npy or .safetensors file to write", false);
    flags.add("--prompt", &options_.prompt, "Goes before each text (default: the folder's)");
    flags.add("--prompt-name", &options_.prompt_name, "One of the folder's prompts, such as query");
    flags.add("--pooling", &pooling_,
              "mean, cls, last, max, mean_sqrt or weighted_mean (default: the folder's; else mean, or last for a "
              "decoder)");
    flags.add("--normalize", &normalize_, "Give vectors of length 1, whatever the folder says");
    flags.add("--no-normalize", &keep_lengths_, "Leave their lengths, whatever the folder says");
    flags.add("--dims", &options_.dims, "Keep the first N numbers, before any normalising");
    flags.add("--max-len", &options_.max_len, "Cut a text to this many tokens (default: the folder's limit)");
    quantize_.declare(flags);
    run_.declare_basic(flags);
  }

  [[nodiscard]] bool reuses_memory() const override { return true; }

  Result run() override {
    const EmbedRequest request{texts_, data_.files(), output_.path, output_.write_options(),
                               quantize_.options(data_.files())};
    request.validate();
    options_.normalize = normalize_of(normalize_, keep_lengths_);
    if (pooling_) options_.pooling = parse_pooling(*pooling_);
    const auto json = request.run(Embedder(model_.open(), options_, run_.typed_load_options(), run_.adapter_files()));
    if (!output_.path.empty()) {
      return {json, concat("Wrote ", json["count"].dump(), " vectors of ", json["dims"].dump(), " numbers",
                           quantize_.precision ? ", in " + lower_case(*quantize_.precision) + "," : "", " to ",
                           printable(output_.path), ". ", json["truncated"].dump(), " of ", json["count"].dump(),
                           " texts were cut to the length limit.\n")};
    }
    std::string text;
    for (const auto& vector : json["embeddings"]) {
      for (const float value : vector) text += concat(std::setprecision(9), value, ' ');
      text.back() = '\n';
    }
    return {json, text};
  }

  ModelFlags model_;
  std::vector<std::string> texts_;
  DataFlags data_;
  OutputFlags output_;
  EmbedOptions options_;
  std::optional<std::string> pooling_;
  bool normalize_ = false;
  bool keep_lengths_ = false;
  QuantizeFlags quantize_;
  RunFlags run_;
};

const Registration<Embed> embed_command("embed", "Give texts their vectors");

}  // namespace
}  // namespace tokengraft::cli
