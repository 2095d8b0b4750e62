#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"

#include "command.h"
#include "id_list.h"
#include "model_flags.h"
#include "output_flags.h"
#include "run_flags.h"

namespace tokengraft::cli {
namespace {

class Forward final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add_list("--ids", &ids_, "Comma-separated ids, used as given");
    flags.add("--messages", &messages_, "A file with a JSON list of messages, or a training record, in place of ids");
    flags.add("--hidden", &hidden_, "Also write the last hidden states, as for an encoder");
    output_.declare(flags, "The .safetensors file to write");
    run_.declare(flags);
  }

  Result run() override {
    if (ids_.has_value() == messages_.has_value()) fail(ErrorKind::usage, "Give either --ids or --messages.");
    require_file_name(output_.path, {".safetensors"});
    const auto [checkpoint, model, adapter] = run_.open(model_.open());
    auto sources = checkpoint.sources();
    sources.emplace_back(messages_.value_or(""));
    check_target(output_.path, output_.write_options(), sources);
    const at::NoGradGuard no_grad;
    const auto input = ids_ ? MarkedIds{parse_ids(*ids_)} : marked_record(checkpoint);

    auto tokens = PackedTokens::of(input.ids);
    tokens.parts = input.parts;
    const auto places = at::tensor(model->computed_places(tokens));
    const auto hidden = model->forward(tokens).index_select(0, places.to(model->device()));

    Safetensors file;
    if (messages_) file.tensors["ids"] = LazyTensor(tokens.ids);
    if (model->schedule()) file.tensors["positions"] = LazyTensor(places);

    if (model->config().has_head) file.tensors["logits"] = LazyTensor(model->logits(hidden).to(at::kCPU, at::kFloat));
    if (hidden_ || model->config().encoder || !model->config().has_head)
      file.tensors["hidden"] = LazyTensor(hidden.to(at::kCPU, at::kFloat));
    save_safetensors(file, output_.path, output_.write_options());

    Result result{{{"path", printable(output_.path)}}};
    for (const auto& [name, tensor] : file.tensors) {
      result.json[name] = tensor.shape();
      result.text += concat("Wrote ", name, " ", shape_text(tensor.shape()), " to ", printable(output_.path), ".\n");
    }
    return result;
  }

 private:
  [[nodiscard]] MarkedIds marked_record(const Checkpoint& checkpoint) const {
    auto record = parse_document(read_text(*messages_), in_quotes(*messages_));
    const bool is_open = !record.messages.empty() && record.messages.back()["role"] != "assistant";
    return encode_record(checkpoint, load_tokenizer(checkpoint), std::move(record),
                         is_open ? RecordUse::with_header : RecordUse::as_it_is, true);
  }
  ModelFlags model_;
  std::optional<std::string> ids_;
  std::optional<std::string> messages_;
  bool hidden_ = false;
  OutputFlags output_;
  RunFlags run_;
};

const Registration<Forward> forward_command("forward", "Write a model's logits and hidden states for some ids");

}  // namespace
}  // namespace tokengraft::cli
