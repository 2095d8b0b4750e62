#include "peft/copied_head.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/io/row_splice.h"

#include "peft/stored_weights.h"

namespace tokengraft {

bool head_is_copy(const Checkpoint& base, const std::string& table, const std::string& head) {
  if (!base.gguf || base.tensor(table).shape() != base.tensor(head).shape()) return false;
  constexpr double kRounding = 0.5;  // Two bits a weight stay within that. A head of its own is about 1.4 away.
  const auto rows = base.tensor(table).shape().front();
  std::vector<std::int64_t> ids(std::min<std::int64_t>(rows, 256));
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = i * rows / std::ssize(ids);
  const auto sample = [&](const std::string& name) { return take_rows(base.tensor(name), ids).load().to(at::kFloat); };
  const auto own = sample(table);
  return (sample(head) - own).norm().item<double>() < kRounding * own.norm().item<double>();
}

bool trained_untied(const AdapterFiles& adapter, const std::filesystem::path& file) {
  namespace fs = std::filesystem;
  const auto name = stated_base(adapter);
  std::error_code no_such_model;
  if (fs::equivalent(name, file, no_such_model)) return true;
  return fs::exists(fs::path(name) / "config.json", no_such_model) && !name.empty() &&
         Checkpoint::open(name, {.weights = false}).config().value("tie_word_embeddings", OrderedJson()) == false;
}

}  // namespace tokengraft
