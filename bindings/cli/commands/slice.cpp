#include "tokengraft/io/slice.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "model_flags.h"

namespace tokengraft::cli {
namespace {

class Slice final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags, "PATH");
    flags.require("NAME", &name_, "A tensor, or an alias of a shared bank");
    flags.require("--start", &options_.start, "The flat index of the first value");
    flags.require("--length", &options_.length, concat("How many values, at most ", kMaxSliceLength));
    flags.add("--bits", &options_.bits, "Read the bits of a U8 tensor, least significant first");
  }

  Result run() override {
    auto checkpoint = model_.open();
    if (!checkpoint.tensors.contains(name_)) checkpoint.tensors.merge(stage_weights(checkpoint));
    const LazyTensor& tensor = checkpoint.tensor(name_);
    const Json values = values_json(read_slice(checkpoint, name_, options_));
    return {{{"dtype", dtype_name(tensor.dtype())}, {"shape", tensor.shape()}, {"values", values}},
            concat(dtype_name(tensor.dtype()), ' ', shape_text(tensor.shape()), '\n', dump_json(values), '\n')};
  }

  ModelFlags model_;
  std::string name_;
  SliceOptions options_;
};

const Registration<Slice> slice_command("slice", "Print some values of a tensor, reading only their bytes");

}  // namespace
}  // namespace tokengraft::cli
