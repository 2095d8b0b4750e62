#include "tokengraft/core/llopa.h"

#include <algorithm>
#include <array>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

constexpr std::array<std::string_view, 3> kModeNames = {"full", "no_system", "no_bos_system"};
constexpr const char* kAdditionName = "specials";

void require_split(const DecoderConfig& config, std::int64_t lower_k) {
  if (lower_k < 0 || lower_k > config.layer_count()) {
    fail(ErrorKind::usage, "LLoPA's `lower_k` must be from 0 to the model's ", config.layer_count(), " layers, not ",
         lower_k, ".");
  }
  if (config.start_of_group(lower_k) == lower_k) return;
  fail(ErrorKind::unsupported, "LLoPA cannot split this model at layer ", lower_k,
       ", since it or a higher one reads the keys of layer ", config.start_of_group(lower_k),
       ". Give `lower_k` the first layer of such a group.");
}

void require_shapes(const std::vector<at::Tensor>& specials, const DecoderConfig& model) {
  if (!specials.empty() && std::ssize(specials) != model.layer_count()) {
    fail(ErrorKind::mismatch, "The specials are for ", specials.size(), " layers, but the model has ",
         model.layer_count(), ". Use the model that they were made for.");
  }
  if (!specials.empty() && model.layer_input_size > 0) {
    fail(ErrorKind::unsupported,
         "LLoPA's specials cannot enter this model: each layer reads a row for every token, and a slot has none. Use "
         "LLoPA without `specials`.");
  }
  for (const auto& layer : specials) {
    if (!layer.defined() || layer.dim() != 2 || layer.numel() == 0 || layer.sizes() != specials.front().sizes())
      fail(ErrorKind::usage, "Specials must be matrices of one shape, [count, width], one a layer.");
    if (layer.size(1) != model.hidden_size) {
      fail(ErrorKind::mismatch, "The specials have width ", layer.size(1), ", but the model has ", model.hidden_size,
           ". Use the model that they were made for.");
    }
  }
}

ResidualAddition to_slots(const at::Tensor& vectors) {
  return [vectors](const at::Tensor& hidden, const PackedTokens& tokens, std::any*) {
    const auto ids = tokens.ids.accessor<std::int64_t, 1>();
    std::vector<std::int64_t> rows;
    std::vector<std::int64_t> slots;
    for (std::int64_t row = 0; row < ids.size(0); ++row) {
      if (ids[row] >= 0) continue;
      rows.push_back(row);
      slots.push_back(~ids[row]);
    }
    if (rows.empty()) return hidden.new_zeros({});
    const auto values = vectors.index_select(0, detail::upload(slots, hidden.device()));
    return at::zeros_like(hidden).index_copy_(0, detail::upload(rows, hidden.device()), values.to(hidden.dtype()));
  };
}

}  // namespace

SystemPrefill parse_system_prefill(std::string_view name) {
  auto given = lower_case(name);
  std::ranges::replace(given, '-', '_');
  for (std::size_t i = 0; i < kModeNames.size(); ++i) {
    if (given == kModeNames[i]) return static_cast<SystemPrefill>(i);
  }
  fail(ErrorKind::unsupported, "Unknown `system_prefill` ", in_quotes(name),
       ". Supported: full, no_system, no_bos_system.");
}

std::string_view system_prefill_name(SystemPrefill mode) { return kModeNames.at(static_cast<std::size_t>(mode)); }

void LlopaOptions::require_fit(const DecoderConfig& model) const {
  require_split(model, lower_k.value_or(model.layer_count()));
  require_shapes(specials, model);
}

Llopa::Llopa(const Decoder& model, const LlopaOptions& options)
    : lower_k_(options.lower_k.value_or(model.config().layer_count())), system_prefill_(options.system_prefill) {
  model.config().require_next_token("LLoPA");
  options.require_fit(model.config());
  for (const auto& layer : options.specials) {
    const auto copy = layer.detach().to(model.device(), at::promote_types(model.dtype(), at::kFloat));
    specials_.push_back(register_parameter(concat(specials_.size()), copy.clone(at::MemoryFormat::Contiguous)));
  }
}

void hook_llopa(Hooks& hooks, const std::shared_ptr<const Llopa>& llopa) {
  for (auto& layer : hooks.additions) layer.second.erase(kAdditionName);
  for (std::int64_t layer = 0; llopa && layer < std::ssize(llopa->specials()); ++layer)
    hooks.additions[layer][kAdditionName] = to_slots(llopa->specials()[layer]);
  hooks.schedule = llopa;
}

void install_llopa(Decoder& model, const std::shared_ptr<const Llopa>& llopa) {
  if (llopa) LlopaOptions{.lower_k = llopa->lower_k(), .specials = llopa->specials()}.require_fit(model.config());
  if (model.default_hooks() && model.default_hooks()->schedule)
    fail(ErrorKind::usage, "The model's adapter has LLoPA settings of its own. Detach it first.");
  hook_llopa(*model.own_hooks_, llopa);
}

std::shared_ptr<const Llopa> llopa_of(const Decoder& model, const PassOptions& pass) {
  return std::dynamic_pointer_cast<const Llopa>(model.schedule(pass));
}

}  // namespace tokengraft
