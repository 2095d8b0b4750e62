#include "tokengraft/surgery/row_init.h"

#include <algorithm>
#include <cctype>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/statistics.h"

namespace tokengraft {
namespace {

/// Gives every new id the same row.
class SameRow final : public RowInitializer {
 public:
  explicit SameRow(std::function<at::Tensor(const RowSource&)> choose) : choose_(std::move(choose)) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    return RowSource::of(choose_(request.old_rows).reshape({1, -1}).expand({std::ssize(request.ids), -1}));
  }

 private:
  std::function<at::Tensor(const RowSource&)> choose_;
};

class NormalDraw final : public RowInitializer {
 public:
  explicit NormalDraw(const InitOptions& options) : epsilon_(options.epsilon), seed_(options.seed) {
    if (!std::isfinite(epsilon_) || epsilon_ < 0)
      fail(ErrorKind::usage, "Epsilon must be 0 or more, not ", epsilon_, ".");
  }

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    if (request.role == TableRole::bias) return SameRow(mean_row).make_rows(request);
    // With the first id in the seed, a later edit does not repeat the rows of this one.
    const auto first_id = static_cast<std::uint64_t>(request.ids.empty() ? 0 : request.ids.front());
    return drawn_rows(request.old_rows, std::ssize(request.ids),
                      {.epsilon = epsilon_, .seed = seed_ ^ (first_id << 32) ^ (request.stream << 56)});
  }

 private:
  double epsilon_;
  std::uint64_t seed_;
};

}  // namespace

std::shared_ptr<const RowInitializer> make_initializer(const Vocabulary& vocabulary, const InitOptions& options) {
  const auto colon = options.method.find(':');
  auto name = options.method.substr(0, colon == std::string::npos ? colon : colon + 1);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "mvn" || name == "auto") return std::make_shared<NormalDraw>(options);
  if (name == "mean") return std::make_shared<SameRow>(mean_row);
  if (name == "zeros")
    return std::make_shared<SameRow>([](const RowSource& table) { return at::zeros({table.width}, at::kFloat); });
  if (name == "copy:") {
    const auto id = vocabulary.id_of(options.method.substr(colon + 1));
    return std::make_shared<SameRow>([id](const RowSource& table) { return table.read(id, 1).clone(); });
  }
  fail(ErrorKind::usage, "Unknown initialiser ", in_quotes(options.method),
       ". Supported: mvn, mean, zeros, copy:TOKEN.");
}

}  // namespace tokengraft
