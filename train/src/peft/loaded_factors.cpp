#include "peft/loaded_factors.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/loaded_names.h"

namespace tokengraft {

std::map<std::string, StoredFactors> loaded_factors(const std::map<std::string, StoredFactors>& factors,
                                                    const OrderedJson& config) {
  std::map<std::string, StoredFactors> loaded;
  for (const auto& [module, whole] : factors) {
    const auto names = loaded_names_of(module, config);
    const auto outputs = whole.b.shape().front();
    if (outputs % std::ssize(names) != 0) {
      fail(ErrorKind::mismatch, "The adapter's LoRA for ", in_quotes(module), " has ", outputs,
           " outputs, which cannot be queries, keys and values. Use the model that it was trained on.");
    }
    const auto rows = outputs / std::ssize(names);
    for (std::int64_t i = 0; i < std::ssize(names); ++i) {
      auto part = whole;
      if (names.size() > 1) {
        part.b = whole.b.rows(i * rows, rows);
        if (whole.magnitude) part.magnitude = whole.magnitude->rows(i * rows, rows);
        if (whole.bias) part.bias = whole.bias->rows(i * rows, rows);
      }
      if (!loaded.emplace(names[i], std::move(part)).second)
        fail(ErrorKind::damaged, "The adapter has LoRA for ", in_quotes(names[i]), " under two names.");
    }
  }
  return loaded;
}

}  // namespace tokengraft
