#include "tokengraft/io/gguf_adapter.h"

#include <algorithm>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/load_model.h"

#include "formats/gguf/gguf_file.h"
#include "formats/gguf/read/gguf_source.h"
#include "formats/gguf/tensor_links.h"

namespace tokengraft {
namespace {

constexpr std::string_view kStoredTable = "token_embd.weight";
constexpr std::string_view kStoredHead = "output.weight";

/// llama.cpp reads some matrices without a look for their LoRA. On two of GLM-4's, whose precision it sets, it aborts.
bool takes_lora(const GgufArchitecture& architecture, std::string_view name) {
  if (architecture.is("glm4") && (name.ends_with(".attn_output.weight") || name.ends_with(".ffn_down.weight")))
    return false;
  return name != "position_embd.weight" && name != "token_types.weight" && name != "per_layer_token_embd.weight" &&
         name != "per_layer_model_proj.weight";
}

/// A link only reorders and scales a matrix's rows, which are b's, and its columns, which are a's.
MatrixLora along(const TensorLink& link, MatrixLora lora) {
  if (link.expert) lora = {lora.a[*link.expert], lora.b[*link.expert]};
  if (link.rows) lora.b = link.rows(lora.b);
  if (link.values) lora.b = link.values(lora.b);
  if (link.columns) lora.a = link.columns(lora.a.t()).t();
  if (const auto& part = link.part)
    lora.b = at::constant_pad_nd(lora.b, {0, 0, part->first, part->total - part->first - part->count});
  return lora;
}

class AdapterWriter {
 public:
  AdapterWriter(const Checkpoint& model, const std::string& architecture, double alpha, DType dtype)
      : model_(model), alpha_(static_cast<float>(alpha)), dtype_(dtype) {
    file_.set("general.architecture", architecture);
    file_.set<std::string>("general.type", "adapter");
    file_.set<std::string>("adapter.type", "lora");
    file_.set("adapter.lora.alpha", alpha_);
  }

  /// Each expert's part of a stack, or else updates of one matrix, which add up.
  void add(const std::string& name, const std::vector<MatrixLora>& parts, bool is_stack) {
    if (model_.gguf && name != kStoredHead && model_.gguf->header.tensor(name) == nullptr)
      fail(ErrorKind::mismatch, "The adapter has LoRA for ", in_quotes(name), ", which the GGUF file lacks.");
    const auto whole = [&](at::Tensor MatrixLora::* factor, std::int64_t rank_axis) {
      std::vector<at::Tensor> each;
      for (const auto& part : parts) each.push_back(part.*factor);
      return is_stack ? at::stack(each) : at::cat(each, rank_axis);
    };
    const auto a = whole(&MatrixLora::a, 0);
    const auto b = whole(&MatrixLora::b, 1);
    // llama.cpp multiplies by alpha over the rank. It looks a token up in lora_a.
    const double undo = static_cast<double>(b.size(-1)) / alpha_;
    add_factor(name + ".lora_a", name == kStoredTable ? b : a);
    add_factor(name + ".lora_b", (name == kStoredTable ? a.t() : b) * undo);
  }

  [[nodiscard]] Bytes bytes() const { return file_.bytes(); }

 private:
  void add_factor(const std::string& name, const at::Tensor& values) {
    const auto stored = values.to(scalar_type_of(dtype_));
    if (!stored.isfinite().all().item<bool>())
      fail(ErrorKind::mismatch, in_quotes(name), " has a value that is too large for ", dtype_name(dtype_),
           ", or is no number.");
    file_.add(name, LazyTensor(stored));
  }

  const Checkpoint& model_;
  float alpha_;
  DType dtype_;
  GgufFile file_;
};

}  // namespace

Bytes gguf_adapter_bytes(const Checkpoint& model, const GgufLora& lora, DType dtype) {
  auto config = stored_config(model);
  config.names.experts_apart.clear();
  const auto architecture = gguf_architecture(config);
  const auto name = model.gguf ? model.gguf->header.text("general.architecture") : std::nullopt;
  AdapterWriter writer(model, name.value_or(architecture.name), lora.alpha, dtype);

  const auto links = tensor_links(architecture, config, model.gguf ? &model.gguf->header : nullptr);
  std::set<std::string> placed;
  std::vector<MatrixLora> parts;
  for (auto link = links.begin(); link != links.end(); ++link) {
    const auto found = lora.matrices.find(link->own);
    if (found != lora.matrices.end() && link->stored != kStoredHead && takes_lora(architecture, link->stored)) {
      placed.insert(link->own);
      if (link->need != TensorLink::Need::never) parts.push_back(along(*link, found->second));
    }
    if (parts.empty()) continue;
    if (link + 1 != links.end() && link[1].stored == link->stored) continue;
    writer.add(link->stored, parts, link->expert.has_value());
    parts.clear();
  }
  if (lora.head && !config.encoder) writer.add(std::string(kStoredHead), {*lora.head}, /*is_stack=*/false);

  for (const auto& item : lora.matrices) {
    const auto& own = item.first;
    // The file holds the text model alone.
    if (placed.contains(own) || config.names.is_in_tower(own)) continue;
    fail(ErrorKind::unsupported, "llama.cpp applies no adapter to ", in_quotes(own),
         ", which this one changes. Leave it out of training, or use 'tokengraft merge' to write the whole model.");
  }
  return writer.bytes();
}

bool needs_gguf_head(const Checkpoint& model) {
  const auto config = stored_config(model);
  if (config.encoder) return false;
  const auto architecture = gguf_architecture(config);
  const bool has_head = model.gguf ? model.gguf->header.tensor(kStoredHead) != nullptr
                                   : (config.has_head && !config.tied_head) || architecture.needs_head;
  if (!has_head && !architecture.takes_head) {
    fail(ErrorKind::unsupported, "llama.cpp always ties the head of ", config.family,
         ", and applies no adapter to a tied table or head. Use 'tokengraft merge' to write the whole model.");
  }
  return !has_head;
}

}  // namespace tokengraft
