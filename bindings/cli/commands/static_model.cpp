#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/add_tokens.h"

#include "data_flags.h"
#include "model_flags.h"
#include "output_flags.h"
#include "run_flags.h"
#include "static_request.h"

namespace tokengraft::cli {
namespace {

std::string text_of_fit(const Json& fit) {
  if (fit.is_null()) return "";
  auto text = concat("Fitted on ", fit["lines"].dump(), " lines of the corpus, and ", fit["probes"].dump(),
                     " short texts with the tokens that it lacks.\n");
  if (fit["cosine_after"].is_null()) return text;
  return concat(text, "On held-out lines, the mean cosine to the model's vectors went from ", std::fixed,
                std::setprecision(3), fit["cosine_before"].get<double>(), " to ", fit["cosine_after"].get<double>(),
                ".\n");
}

class Static final : public Command {
  void declare(Flags& flags) override {
    auto& options = request_.options;
    model_.declare(flags);
    output_.declare(flags, "The model2vec folder to write");
    corpus_.declare(flags, "--corpus", "Fit the table to the model's vectors of this text", /*required=*/false);
    flags.add("--teacher-tokens", &options.teacher_tokens,
              "The most tokens that the model runs on for that; a larger corpus is sampled (default: 2000000)");
    flags.add("--dims", &options.dims, "The numbers in a vector (default: 256, or all that the model has)");
    flags.add("--vocabulary", &word_file_, "A list of words and phrases that get rows of their own");
    flags.add("--stored-dtype", &request_.stored_dtype, "Store the table in f32 (the default), f16 or int8");
    run_.declare_basic(flags,
                       "The type to compute in: f32, bf16, int8, or auto for the fastest (default: auto with "
                       "--corpus or on a GPU, else f32)");
  }

  [[nodiscard]] bool reuses_memory() const override { return true; }

  Result run() override {
    auto base = model_.open();
    auto& options = request_.options;
    if (word_file_) {
      options.vocabulary = read_token_list(*word_file_);
      base.other_sources.emplace_back(*word_file_);
    }
    options.adapter = run_.adapter_files();
    options.load = run_.load_options();
    if (!run_.dtype.empty()) request_.dtype = run_.dtype;
    const auto files = corpus_.files();
    request_.corpus = {.files = files.paths, .columns = files.columns};
    request_.output = output_.path;
    request_.save = output_.save_options();
    const auto json = request_.run(base);
    return {json, concat(text_of_fit(json["fit"]), "Wrote ", printable(output_.path), ": ", json["rows"].dump(),
                         " rows of ", json["dims"].dump(), " numbers.\n")};
  }

  ModelFlags model_;
  OutputFlags output_;
  DataFlags corpus_;
  StaticRequest request_;
  std::optional<std::string> word_file_;
  RunFlags run_;
};

const Registration<Static> static_command("embeddings static", "Make a model2vec model: one vector for each token");

}  // namespace
}  // namespace tokengraft::cli
