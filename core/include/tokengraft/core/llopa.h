#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <torch/nn/module.h>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/decoder.h"
#include "tokengraft/core/generation.h"

namespace tokengraft {

/// What the upper layers see of the prompt: the system turn with BOS, BOS alone, or nothing.
enum class SystemPrefill : std::uint8_t { full, no_system, no_bos_system };

/// In any letter case. Throws, listing the three, for another name.
SystemPrefill parse_system_prefill(std::string_view name);
std::string_view system_prefill_name(SystemPrefill mode);

struct LlopaOptions {
  std::optional<std::int64_t> lower_k;  ///< The layers below it see every token. By default all layers do.
  SystemPrefill system_prefill = SystemPrefill::full;
  std::vector<at::Tensor> specials;  ///< None, or [n, d] for each layer. They are copied.

  /// Throws if the layers cannot be split there, or the specials have another shape than `model` needs.
  void require_fit(const DecoderConfig& model) const;
};

/// Low-only prefill (arXiv 2605.06105): the upper layers see only a prefix and the assistant's turn. Its parameters are
/// the specials, one [n, d] a layer, in f32 (f64 for a model in f64).
class Llopa final : public torch::nn::Module, public Schedule {
 public:
  /// Throws if the options do not fit `model`, which is left as it is: see `install_llopa`.
  Llopa(const Decoder& model, const LlopaOptions& options);

  [[nodiscard]] std::int64_t lower_k() const { return lower_k_; }
  [[nodiscard]] SystemPrefill system_prefill() const { return system_prefill_; }
  [[nodiscard]] const std::vector<at::Tensor>& specials() const { return specials_; }
  [[nodiscard]] std::int64_t slot_count() const { return specials_.empty() ? 0 : specials_.front().size(0); }

  /// Computes the assistants' turns. An empty cache takes a prompt, which must end in the turn to be continued, and
  /// whose earlier turns count as prompt. Later tokens belong to that turn, and need no parts.
  [[nodiscard]] at::Tensor run(const Decoder& model, const PackedTokens& tokens, KvCache* cache,
                               const PassOptions& pass) const override;
  [[nodiscard]] bool computes(TokenPart part) const override { return is_in_turn(part); }

 private:
  std::int64_t lower_k_;
  SystemPrefill system_prefill_;
  std::vector<at::Tensor> specials_;
};

/// Makes `llopa` the schedule of `hooks`, and its specials their additions. Null takes both out. A pass that goes
/// through these hooks refuses tokens that have no parts.
void hook_llopa(Hooks& hooks, const std::shared_ptr<const Llopa>& llopa);

/// The same for the model's own hooks, which every pass goes through.
void install_llopa(Decoder& model, const std::shared_ptr<const Llopa>& llopa);

/// The LLoPA that such a pass follows, its adapter's or the model's own; null if there is none.
std::shared_ptr<const Llopa> llopa_of(const Decoder& model, const PassOptions& pass = {});

/// How `generate` reads a prompt that has these parts. It is null where such a pass follows no schedule. `model` must
/// outlive it.
decltype(GenerateOptions::prefill) llopa_prefill(const Decoder& model, std::vector<TokenPart> parts,
                                                 const AdapterChoice& adapter = {});

}  // namespace tokengraft
