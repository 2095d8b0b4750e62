#include "tokengraft/core/error.h"

#include "adapters/parts.h"

namespace tokengraft {
namespace {

class LlopaPart final : public AdapterPart {
 public:
  LlopaPart(const Decoder& model, const LlopaOptions& options)
      : llopa_(register_module("specials", std::make_shared<Llopa>(model, options))) {}

  void hook_into(Hooks& hooks) const override { hook_llopa(hooks, llopa_); }

  [[nodiscard]] std::vector<TrainedTensor> trained_tensors() const override {
    std::vector<TrainedTensor> all;
    for (const auto& layer : llopa_->specials()) all.push_back({concat("specials.", all.size()), layer});
    return all;
  }

 private:
  std::shared_ptr<Llopa> llopa_;
};

}  // namespace

std::shared_ptr<AdapterPart> make_llopa_part(const Decoder& model, const AdapterOptions& options) {
  return options.llopa ? std::make_shared<LlopaPart>(model, *options.llopa) : nullptr;
}

}  // namespace tokengraft
