#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/error.h"
#include "tokengraft/train/engram_adapter.h"

#include "adapters/parts.h"

namespace tokengraft {
namespace {

class EngramPart final : public AdapterPart {
 public:
  EngramPart(const DecoderConfig& model, std::map<std::int64_t, Engram> engrams) : engrams_(std::move(engrams)) {
    for (const auto& [layer, engram] : engrams_) {
      require_engram_fit(engram->config(), layer, model);
      if (const auto known = engram->id_map().numel(); known < model.vocab_size)
        fail(ErrorKind::mismatch, "Engram's id map has ", known, " tokens, but the model has ", model.vocab_size, ".");
      register_module(std::to_string(layer), engram);
    }
  }

  void hook_into(Hooks& hooks) const override {
    for (const auto& [layer, engram] : engrams_) hooks.additions[layer][kEngramAddition] = as_addition(engram);
  }

  [[nodiscard]] std::vector<TrainedTensor> trained_tensors() const override {
    std::vector<TrainedTensor> all;
    for (const auto& [layer, engram] : engrams_) {
      const auto table = engram.ptr()->train_table();
      for (const auto& named : engram->named_parameters()) {
        all.push_back({concat("engram.", layer, '.', named.key()), named.value(),
                       named.value().is_same(table) ? RateGroup::engram_tables : RateGroup::engram});
      }
    }
    return all;
  }

 private:
  std::map<std::int64_t, Engram> engrams_;
};

}  // namespace

std::shared_ptr<AdapterPart> make_engram_part(const Decoder& model, const AdapterOptions& options) {
  return options.engrams.empty() ? nullptr : std::make_shared<EngramPart>(model.config(), options.engrams);
}

}  // namespace tokengraft
