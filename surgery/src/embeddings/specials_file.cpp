#include "tokengraft/surgery/specials_file.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/statistics.h"
#include "tokengraft/surgery/vocabulary.h"

#include "architectures/model_config.h"
#include "embeddings/llopa_folder.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCountKey = "llopa_num_specials";
constexpr const char* kLayersKey = "llopa_num_layers";
constexpr std::int64_t kMaxLayers = 1024;

std::int64_t layer_count(const Checkpoint& model) {
  const auto config = model.config();
  for (const char* key :
       {"num_decoder_layers", "decoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers"}) {
    const auto layers = text_setting(config, key);
    if (!layers.is_number_integer()) continue;
    if (layers < 1 || layers > kMaxLayers)
      fail(ErrorKind::limit, "config.json gives ", key, " as ", layers.dump(), ", not from 1 to ", kMaxLayers, ".");
    return layers;
  }
  fail(ErrorKind::not_found, model.path, " has no config.json that gives its number of layers (num_hidden_layers).");
}

/// Whether there are any specials. Throws unless they are matrices of one shape.
bool any_specials(const std::vector<at::Tensor>& specials) {
  for (const auto& layer : specials) {
    if (!layer.defined() || layer.dim() != 2 || !layer.is_floating_point() || layer.sizes() != specials[0].sizes()) {
      fail(ErrorKind::usage, "Specials must be floating-point matrices of one shape, [count, width], one a layer.");
    }
  }
  return !specials.empty() && specials[0].numel() > 0;
}

PtValue::Dict content_of(const std::vector<at::Tensor>& specials) {
  PtValue::List tensors;
  for (const auto& layer : specials) tensors.emplace_back(LazyTensor(layer));
  return {{kCountKey, specials[0].size(0)}, {kLayersKey, std::int64_t{std::ssize(specials)}}, {"tensors", tensors}};
}

void overwrite(const std::vector<at::Tensor>& specials, const std::vector<at::Tensor>& values) {
  const at::NoGradGuard no_grad;
  for (std::size_t i = 0; i < specials.size(); ++i) specials[i].copy_(values[i]);
}

}  // namespace

std::vector<at::Tensor> draw_specials(const Checkpoint& model, std::int64_t count, const DrawOptions& options,
                                      const TableHints& hints) {
  if (count < 1 || count > kMaxSpecials)
    fail(ErrorKind::usage, "The number of specials must be from 1 to ", kMaxSpecials, ", not ", count, ".");
  const auto layers = layer_count(model);
  const auto table =
      model.tensor(find_input_table(model, hints).name).rows(0, Vocabulary::of(model, hints).token_rows());
  auto specials = draw_rows(table.row_source(), layers * count, options).split(count);
  for (auto& layer : specials) layer = layer.to(at::kFloat);
  return specials;
}

bool init_specials(const std::vector<at::Tensor>& specials, const torch::nn::Embedding& input,
                   const DrawOptions& options) {
  return init_specials(specials, input->weight, options);
}

bool init_specials(const std::vector<at::Tensor>& specials, const at::Tensor& input, const DrawOptions& options) {
  if (!any_specials(specials)) return false;
  const auto table = RowSource::of(input);
  if (specials[0].size(1) != table.width)
    fail(ErrorKind::mismatch, "The specials have width ", specials[0].size(1), ", but the table has ", table.width,
         ".");
  const auto count = specials[0].size(0);
  overwrite(specials, draw_rows(table, std::ssize(specials) * count, options).split(count));
  return true;
}

bool save_specials(const std::vector<at::Tensor>& specials, const fs::path& folder, const WriteOptions& options,
                   const std::string& backbone) {
  if (!any_specials(specials)) return false;
  save_in_llopa_folder(folder / kSpecialsFile, content_of(specials), backbone, options);
  return true;
}

Bytes specials_bytes(const std::vector<at::Tensor>& specials) {
  if (!any_specials(specials)) fail(ErrorKind::usage, "There are no specials to write.");
  return pt_bytes(content_of(specials));
}

std::optional<std::vector<at::Tensor>> read_specials(const fs::path& folder) {
  const auto content = open_in_llopa_folder(folder / kSpecialsFile);
  if (!content) return std::nullopt;
  const auto file = concat(folder / kSpecialsFile);
  const auto number = [&](const char* key) {
    return content->at(key, file).as<std::int64_t>(concat(key, " in ", file));
  };
  const auto& tensors = content->at("tensors", file).as<PtValue::List>("tensors in " + file);
  if (std::ssize(tensors) != number(kLayersKey))
    fail(ErrorKind::damaged, file, " declares ", number(kLayersKey), " layers, but holds ", tensors.size(), ".");

  std::vector<at::Tensor> specials;
  for (const auto& value : tensors) {
    const auto what = concat("Layer ", specials.size(), " in ", file);
    const auto layer = float_tensor(value, 2, what);
    const Shape expected = {number(kCountKey), specials.empty() ? layer.shape()[1] : specials[0].size(1)};
    if (layer.shape() != expected)
      fail(ErrorKind::damaged, what, " has shape ", shape_text(layer.shape()), ", not ", shape_text(expected), ".");
    specials.push_back(finite_as(layer, layer.dtype(), what).load());
  }
  return specials;
}

bool load_specials(const std::vector<at::Tensor>& specials, const fs::path& folder) {
  const auto stored = read_specials(folder);
  if (!stored) return false;
  any_specials(specials);
  if (stored->size() != specials.size())
    fail(ErrorKind::mismatch, folder / kSpecialsFile, " holds ", stored->size(), " layers, but the model has ",
         specials.size(), ".");
  if (!specials.empty() && stored->front().sizes() != specials[0].sizes()) {
    fail(ErrorKind::mismatch, folder / kSpecialsFile, " holds specials of shape ", stored->front().sizes(),
         ", but the model's are ", specials[0].sizes(), ".");
  }
  overwrite(specials, *stored);
  return true;
}

}  // namespace tokengraft
