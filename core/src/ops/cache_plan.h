#pragma once

#include <map>
#include <span>
#include <vector>

#include "ops/attention.h"

namespace tokengraft {

/// Documents with keys of their own, end to end. Each one's shared keys come before its own, and all are in `own`.
AttentionInput joined_documents(std::span<const AttentionInput> documents);

/// How the documents of a pass that each have a cache take attention together. The layers whose caches have the same
/// lengths share each part, which is made once, on the device.
class CachePlan {
 public:
  /// Documents that are padded to one batch. Padding repeats the last query or key. The rest is undefined if there is
  /// only one.
  struct Group {
    std::vector<std::size_t> documents;  ///< Rising.
    at::Tensor query_rows;               ///< I64 [documents, queries], in `joined_documents`.
    at::Tensor key_rows;                 ///< I64 [documents, keys], likewise.
    at::Tensor mask;                     ///< Bool [documents, queries, keys].
  };

  /// They are one group, unless that would be mostly padding and large, or a document has over `most_queries`.
  const std::vector<Group>& groups(std::span<const AttentionInput> documents, std::int64_t window,
                                   std::int64_t most_queries);

  /// I32 [2, documents + 1]: where each one's queries start in `joined_documents`, and its keys; then their ends.
  const at::Tensor& starts(std::span<const AttentionInput> documents);

 private:
  struct Lengths {
    std::int64_t queries;
    std::int64_t shared;
    std::int64_t keys;  ///< With the shared ones.

    auto operator<=>(const Lengths&) const = default;
  };

  static std::vector<Lengths> lengths_of(std::span<const AttentionInput> documents);
  static void lay_out(Group& group, std::span<const Lengths> lengths, std::int64_t window, at::Device device);

  std::map<std::pair<std::vector<Lengths>, std::int64_t>, std::vector<Group>> groups_;
  std::map<std::vector<Lengths>, at::Tensor> starts_;
};

}  // namespace tokengraft
