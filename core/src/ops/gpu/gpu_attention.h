#pragma once

#include <optional>

#include "ops/attention.h"

namespace tokengraft {

/// `attend` as one call of LibTorch's FlashAttention over all the documents, or nothing if that does not apply.
std::optional<at::Tensor> gpu_attend(const AttentionInput& input, const AttentionConfig& config, DocumentPlan& plan,
                                     Ops ops);

bool suits_flash_attention(const AttentionInput& input, const AttentionConfig& config, Ops ops);

/// `attend_each` as one such call, for documents that suit it.
at::Tensor flash_attend_each(std::span<const AttentionInput> documents, const AttentionConfig& config, CachePlan& plan);

/// While it lives, LibTorch gives cuDNN no masked attention, whose gradient there can be NaN (pytorch#196678), and none
/// at all if NVRTC, which cuDNN needs, does not work.
class CudnnAttentionGuard {
 public:
  CudnnAttentionGuard(const at::Tensor& queries, bool masked);
  CudnnAttentionGuard(const CudnnAttentionGuard&) = delete;
  CudnnAttentionGuard& operator=(const CudnnAttentionGuard&) = delete;
  ~CudnnAttentionGuard();

 private:
  bool turned_off_;
};

}  // namespace tokengraft
