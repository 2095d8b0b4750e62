#pragma once

#include <array>

namespace tokengraft {

/// Old releases put a second copy of the experts' LoRA there, in PEFT's newer layout. It must go with its adapter.
inline constexpr std::array kOldAdapterFiles = {"peft-0.19/adapter_config.json", "peft-0.19/adapter_model.safetensors"};

}  // namespace tokengraft
