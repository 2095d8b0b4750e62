#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// The documents of one pass, and what the plain ops derive from them. Each part is made once, when it is first
/// asked for, on the device.
class DocumentPlan {
 public:
  /// Documents of nearly one length, padded at their ends to be one batch. Causal attention never sees
  /// that padding.
  struct Group {
    std::int64_t documents = 0;
    std::int64_t length = 0;
    at::Tensor rows;  ///< The tokens of the batch. Undefined if they are those of the pass, as they lie.

    /// [T, heads, size] to [documents, heads, length, size].
    [[nodiscard]] at::Tensor batched(const at::Tensor& x) const {
      if (!x.defined()) return x;
      return (rows.defined() ? x.index_select(0, rows) : x).unflatten(0, {documents, -1}).transpose(1, 2);
    }
  };

  DocumentPlan(std::vector<std::int64_t> lengths, at::Device device) : lengths_(std::move(lengths)), device_(device) {}

  [[nodiscard]] std::span<const std::int64_t> lengths() const { return lengths_; }

  /// No document is padded to twice its length.
  const std::vector<Group>& groups();

  /// Undoes `batched` for a result of each group: [T, heads, size].
  [[nodiscard]] at::Tensor unbatched(const std::vector<at::Tensor>& results) const;

  /// I64 [T, 1]: how many tokens of its document come before each token.
  const at::Tensor& depths();

  /// I32 [documents + 1]: where each starts, and then T.
  const at::Tensor& starts();

  /// Bool [queries, keys], where the last query belongs to the last key. A window of 0 is none.
  const at::Tensor& mask(std::int64_t queries, std::int64_t keys, std::int64_t window);

 private:
  void group_documents();

  std::vector<std::int64_t> lengths_;
  at::Device device_;
  std::vector<Group> groups_;
  at::Tensor places_;  ///< Where each token lies among the rows of all the groups. Undefined if a group's `rows` are.
  at::Tensor depths_;
  at::Tensor starts_;
  std::map<std::tuple<std::int64_t, std::int64_t, std::int64_t>, at::Tensor> masks_;
};

}  // namespace tokengraft
