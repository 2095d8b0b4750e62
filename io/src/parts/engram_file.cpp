#include "tokengraft/io/engram_file.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/compressed_ids.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/mapped_table.h"

namespace tokengraft {
namespace {

constexpr const char* kVersion = "1";
constexpr const char* kIdMap = "id_map";

std::string prefix_of(std::int64_t layer) { return concat("layers.", layer, '.'); }

/// Calls `visit(key, member)` for each member of a config.
template <class Config, class Visit>
void for_each_field(Config& config, const Visit& visit) {
  visit("orders", config.orders);
  visit("primes", config.primes);
  visit("multipliers", config.multipliers);
  visit("pad_id", config.pad_id);
  visit("head_width", config.head_width);
  visit("width", config.width);
  visit("affine", config.affine);
  visit("conv_kernel", config.conv_kernel);
}

StoredEngrams configs_in(const Metadata& metadata) {
  if (!metadata.contains("version") || !metadata.contains("layers"))
    fail(ErrorKind::damaged, "its metadata has no version and layers.");
  if (const auto& version = metadata.at("version"); version != kVersion)
    fail(ErrorKind::unsupported, "it has version ", in_quotes(version), ", but this release reads ", kVersion, ".");
  StoredEngrams engrams;
  try {
    for (const auto& entry : parse_json(metadata.at("layers"), "its list of layers")) {
      for_each_field(engrams[entry.at("layer").get<std::int64_t>()].config,
                     [&](const char* key, auto& field) { entry.at(key).get_to(field); });
    }
  } catch (const Json::exception& error) {
    fail(ErrorKind::damaged, "its list of layers is malformed: ", printable(error.what()));
  }
  if (engrams.empty()) fail(ErrorKind::damaged, "it lists no layer.");
  return engrams;
}

template <class Read>
EngramWeights weights_of(const StoredEngram& stored, const Read& read) {
  EngramWeights weights;
  for (const auto& [name, member] : kEngramWeightNames) {
    if (const auto found = stored.tensors.find(name); found != stored.tensors.end())
      weights.*member = read(found->first, found->second);
  }
  return weights;
}

void require_whole(const StoredEngram& stored) {
  const auto id_map = stored.tensors.find(kIdMap);
  if (id_map == stored.tensors.end() || id_map->second.dtype() != DType::I64 || id_map->second.shape().size() != 1)
    fail(ErrorKind::damaged, "a layer has no ", kIdMap, " of 64-bit integers.");
  const auto shape_only = [](const std::string&, const LazyTensor& tensor) {
    return at::empty(tensor.shape(), at::device(at::kMeta).dtype(scalar_type_of(tensor.dtype())));
  };
  const Engram module(stored.config, at::zeros({1}, at::kLong), weights_of(stored, shape_only));
  if (module->parameters().size() + 1 != stored.tensors.size())
    fail(ErrorKind::unsupported, "a layer has a tensor that is no part of an Engram module.");
}

/// Takes id maps from the vocabulary that an adapter was trained with to that of its base today.
class IdMapFitter {
 public:
  IdMapFitter(const std::map<std::string, Bytes>& tokenizer_files, const Checkpoint& base, std::int64_t vocab_size)
      : vocab_size_(vocab_size) {
    auto trained = base;
    trained.files = tokenizer_files;
    if (trained.files.empty() || trained.text("tokenizer.json") == base.text("tokenizer.json")) return;
    before_ = find_tokenizer(trained);
    after_ = find_tokenizer(base);
  }

  [[nodiscard]] at::Tensor fit(const at::Tensor& stored) const {
    const std::span old(stored.const_data_ptr<std::int64_t>(), stored.numel());
    std::vector<std::int64_t> kept(vocab_size_, -1);
    for (std::int64_t id = 0; id < std::min(vocab_size_, std::ssize(old)); ++id) {
      const bool was_spare = before_ && after_ && !before_->token_of(id) && after_->token_of(id);
      if (!was_spare) kept[id] = id;
    }
    return at::tensor(extend_compressed_ids(old, kept, before_ ? &*before_ : nullptr, after_ ? &*after_ : nullptr));
  }

 private:
  std::int64_t vocab_size_;
  std::optional<Tokenizer> before_;
  std::optional<Tokenizer> after_;
};

}  // namespace

StoredEngrams store_engrams(const std::map<std::int64_t, Engram>& engrams) {
  StoredEngrams stored;
  for (const auto& [layer, engram] : engrams) {
    stored[layer] = {engram->config(), {{kIdMap, LazyTensor(engram->id_map())}}};
    for (const auto& [name, member] : kEngramWeightNames) {
      if (const auto& tensor = engram->weights().*member; tensor.defined())
        stored[layer].tensors[name] = LazyTensor(tensor.detach());
    }
  }
  return stored;
}

Safetensors engram_file(const StoredEngrams& engrams) {
  Safetensors file;
  auto layers = Json::array();
  for (const auto& [layer, stored] : engrams) {
    Json entry = {{"layer", layer}};
    for_each_field(stored.config, [&](const char* key, const auto& field) { entry[key] = field; });
    layers.push_back(std::move(entry));
    for (const auto& [name, tensor] : stored.tensors) file.tensors[prefix_of(layer) + name] = tensor;
  }
  file.metadata = {{"format", "pt"}, {"version", kVersion}, {"layers", dump_json(layers)}};
  return file;
}

StoredEngrams engrams_in(const Safetensors& file) try {
  auto engrams = configs_in(file.metadata);
  for (const auto& item : file.tensors) {
    const auto owner = std::ranges::find_if(
        engrams, [&](const auto& entry) { return item.first.starts_with(prefix_of(entry.first)); });
    if (owner == engrams.end()) fail(ErrorKind::damaged, in_quotes(item.first), " belongs to none of its layers.");
    owner->second.tensors[item.first.substr(prefix_of(owner->first).size())] = item.second;
  }
  for (const auto& entry : engrams) require_whole(entry.second);
  return engrams;
} catch (const Error& error) {
  fail(error.kind(), "Cannot use the adapter's ", kEngramFile, ": ", error.what());
}

std::map<std::int64_t, Engram> load_engrams(const std::optional<Safetensors>& file,
                                            const std::map<std::string, Bytes>& tokenizer_files, const Decoder& model,
                                            const Checkpoint& base, const LoadOptions& options) {
  if (!file) return {};
  const auto dtype = dtype_of(at::promote_types(model.dtype(), at::kFloat));
  const auto read = [&](const std::string& name, const LazyTensor& stored) {
    if (name == "table" && options.low_memory) return map_table(stored);
    const auto tensor = stored.to(dtype).load();
    if (!tensor.sum().isfinite().item<bool>())
      fail(ErrorKind::damaged, "The adapter's Engram ", name, " holds NaN or infinity. Use an earlier checkpoint.");
    return tensor.requires_grad_();
  };
  const IdMapFitter id_maps(tokenizer_files, base, model.config().vocab_size);
  std::map<std::int64_t, Engram> engrams;
  for (const auto& [layer, stored] : engrams_in(*file)) {
    Engram engram(stored.config, id_maps.fit(stored.tensors.at(kIdMap).load()), weights_of(stored, read),
                  EngramOptions{.read_only_table = options.low_memory,
                                .table_on_host = options.engrams_on_host || options.low_memory,
                                .sparse_gradient = false});
    engram->to(model.device());
    engrams.emplace(layer, engram);
  }
  return engrams;
}

}  // namespace tokengraft
