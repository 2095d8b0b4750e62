#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tokengraft/train/adapter.h"

namespace tokengraft {

/// One kind of thing that an adapter trains. It knows where it enters a pass, and how its tensors train.
class AdapterPart : public torch::nn::Module {
 public:
  virtual void hook_into(Hooks& hooks) const = 0;
  [[nodiscard]] virtual std::vector<TrainedTensor> trained_tensors() const = 0;
};

// Each makes the part that `options` ask for, or null, and throws if it does not fit the model.

/// Lists its rows in `rows`. It builds on the head's hook, so it hooks in last.
std::shared_ptr<AdapterPart> make_rows_part(const Decoder& model, const AdapterOptions& options, RowsByTable& rows);

/// The rows that such a part put among `hooks`. A head that follows the table has the table's.
RowsByTable rows_in(const Hooks& hooks);

/// Lists its tensors in `weights`. It builds on LoRA's hooks.
std::shared_ptr<AdapterPart> make_weights_part(const Decoder& model, const AdapterOptions& options,
                                               std::vector<TrainedWeight>& weights);

/// The names of all the tensors that such a part can train.
std::vector<std::string> trainable_weights(const Decoder& model);

/// The modules that these tensors bring whole: PEFT can store only a bias without its module.
template <class Names>
std::set<std::string> whole_modules(const Names& tensors) {
  std::set<std::string> modules;
  for (const std::string& name : tensors) {
    if (!name.ends_with(".bias")) modules.insert(name.substr(0, name.rfind('.')));
  }
  return modules;
}

/// Whether that tensor or module is a part of one of `modules`, at any depth.
bool lies_within(const std::string& name, const std::set<std::string>& modules);

/// Lists its matrices in `factors`, and leaves out the modules whose matrices are among `whole`.
std::shared_ptr<AdapterPart> make_lora_part(const Decoder& model, const AdapterOptions& options,
                                            const std::vector<TrainedWeight>& whole, std::vector<LoraFactors>& factors);

std::shared_ptr<AdapterPart> make_engram_part(const Decoder& model, const AdapterOptions& options);
std::shared_ptr<AdapterPart> make_llopa_part(const Decoder& model, const AdapterOptions& options);

bool head_has_rows(const Adapter& adapter);
bool head_has_lora(const Adapter& adapter);

/// Whether LoRA, or the frozen table that came with it, has the tokens' input rows, which then cannot train.
bool has_lora_tables(const Adapter& adapter);

/// What trains is at least f32.
inline at::ScalarType trained_dtype(at::ScalarType computed) { return at::promote_types(computed, at::kFloat); }

}  // namespace tokengraft
