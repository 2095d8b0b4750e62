#include "tokengraft/core/error.h"
#include "tokengraft/surgery/specials_file.h"

#include "model_flags.h"
#include "output_flags.h"
#include "table_flags.h"

namespace tokengraft::cli {
namespace {

class InitSpecials final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    output_.declare(flags, "A folder for llopa_specials.pt and backbone.json");
    flags.require("--count", &count_, "Specials a layer");
    flags.add("--epsilon", &draw_.epsilon, "Scales the covariance");
    flags.add("--seed", &draw_.seed, "Seeds the draw");
    tables_.declare(flags);
  }

  Result run() override {
    const auto model = model_.open();
    const auto specials = draw_specials(model, count_, draw_, tables_.hints());
    save_specials(specials, output_.path, output_.write_options(), model.name);
    return {
        {{"output", output_.path}, {"count", count_}, {"layers", specials.size()}, {"width", specials.front().size(1)}},
        concat("Wrote ", count_, " specials for each of ", specials.size(), " layers to ", printable(output_.path),
               '\n')};
  }

  ModelFlags model_;
  OutputFlags output_;
  TableFlags tables_;
  DrawOptions draw_;
  std::int64_t count_ = 0;
};

const Registration<InitSpecials> specials_command("specials init",
                                                  "Draw LLoPA specials from the input table's distribution");

}  // namespace
}  // namespace tokengraft::cli
