#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tokengraft {

/// Lists of ids, by what they begin with. They are kept sorted, so the lists under a node lie together.
class ChoiceTrie {
 public:
  using Ids = std::vector<std::int64_t>;

  /// There is at least one, and each ends with an end id, which none holds elsewhere.
  explicit ChoiceTrie(std::vector<Ids> lists);

  /// The ids that follow `start` in any list, rising.
  [[nodiscard]] Ids after(std::span<const std::int64_t> start) const;

  /// The place of the first list that is `ids` and then its end id.
  [[nodiscard]] std::optional<std::size_t> find(std::span<const std::int64_t> ids) const;

  /// What all the lists begin with.
  [[nodiscard]] std::span<const std::int64_t> common() const;

  [[nodiscard]] std::int64_t longest() const { return longest_; }

 private:
  [[nodiscard]] std::span<const std::size_t> under(std::span<const std::int64_t> start) const;

  std::vector<Ids> lists_;
  std::vector<std::size_t> order_;
  std::int64_t longest_ = 0;
};

}  // namespace tokengraft
