#include "formats/gguf/rewrite/row_runs.h"

#include <algorithm>

namespace tokengraft {
namespace {

struct OpenedRows {
  Extent extent;
  const StoredTensor* stored;

  [[nodiscard]] bool holds(const Extent& part, std::uint64_t row_bytes) const {
    return part.source == extent.source && part.offset >= extent.offset &&
           part.offset + part.size <= extent.offset + extent.size && (part.offset - extent.offset) % row_bytes == 0 &&
           part.size % row_bytes == 0;
  }
};

std::vector<OpenedRows> possible_origins(const LazyTensor& tensor, const TensorLink& link, const GgufSource& source) {
  std::vector<OpenedRows> origins;
  for (const auto& other : source.links) {
    if (other.stored != link.stored && other.stored != "token_embd.weight" && other.stored != "output.weight") continue;
    const auto& opened = source.opened_tensors.at(other.own);
    if (keeps_rows(other) && opened.numel() > 0 && opened.dtype() == tensor.dtype() &&
        opened.rows(0, 1).shape() == tensor.rows(0, 1).shape())
      origins.push_back({opened.bytes().extents().front(), source.header.tensor(other.stored)});
  }
  return origins;
}

}  // namespace

bool keeps_rows(const TensorLink& link) {
  return link.form != TensorLink::Form::taps && !link.expert && !link.part && !link.transposed && !link.rows &&
         !link.columns && !link.values;
}

std::vector<RowRun> row_runs(const LazyTensor& tensor, const TensorLink& link, const GgufSource& source) {
  const auto origins = possible_origins(tensor, link, source);
  const auto row_bytes = tensor.rows(0, 1).bytes().size();
  const auto in_rows = [&](std::uint64_t bytes) { return static_cast<std::int64_t>(bytes / row_bytes); };
  std::vector<RowRun> runs;
  std::int64_t listed = 0;
  const auto list_computed = [&](std::int64_t end) {
    if (end > listed) runs.push_back({listed, end - listed});
  };
  std::uint64_t offset = 0;
  for (const auto& extent : tensor.bytes().extents()) {
    const auto origin = std::ranges::find_if(origins, [&](const auto& rows) { return rows.holds(extent, row_bytes); });
    if (origin != origins.end() && offset % row_bytes == 0) {
      list_computed(in_rows(offset));
      runs.push_back(
          {in_rows(offset), in_rows(extent.size), origin->stored, in_rows(extent.offset - origin->extent.offset)});
      listed = in_rows(offset + extent.size);
    }
    offset += extent.size;
  }
  list_computed(tensor.shape().front());
  return runs;
}

Bytes spliced_blocks(const LazyTensor& tensor, const std::vector<RowRun>& runs, BlockType type,
                     const std::string& name) {
  const auto is_copied = [&](const RowRun& run) { return run.from != nullptr && run.from->type == type; };
  auto shape = tensor.rows(0, 0).shape();
  Bytes values;
  for (const auto& run : runs) {
    if (is_copied(run)) continue;
    values.append(tensor.rows(run.begin, run.count).bytes());
    shape.front() += run.count;
  }
  const auto made = shape.front() == 0 ? Bytes() : quantized_blocks({tensor.dtype(), shape, values}, type, name);
  const auto row_bytes = blocks_size(type, tensor.shape()).value() / tensor.shape().front();
  Bytes blocks;
  std::uint64_t made_used = 0;
  for (const auto& run : runs) {
    const auto size = run.count * row_bytes;
    blocks.append(is_copied(run) ? run.from->bytes.slice(run.first * row_bytes, size) : made.slice(made_used, size));
    if (!is_copied(run)) made_used += size;
  }
  return blocks;
}

}  // namespace tokengraft
