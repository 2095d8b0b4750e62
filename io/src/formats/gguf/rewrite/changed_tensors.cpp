#include "formats/gguf/rewrite/changed_tensors.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"

#include "folder/whole_model.h"
#include "formats/gguf/quant_mix.h"
#include "formats/gguf/rewrite/lasting_type.h"
#include "formats/gguf/rewrite/row_runs.h"
#include "formats/gguf/weights.h"

namespace tokengraft {
namespace {

/// The link of a head that a merge has untied.
TensorLink link_of_new(const std::string& own, const Checkpoint& checkpoint) {
  if (!checkpoint.gguf->why_not_run.empty() || own != whole_model_config(checkpoint).names.stored_head + ".weight") {
    fail(ErrorKind::unsupported, in_quotes(checkpoint.name), " has no place for the new tensor ", in_quotes(own),
         ". Write a folder, and make a GGUF file of that with 'tokengraft convert'.");
  }
  const auto name = checkpoint.gguf->header.text("general.architecture").value_or("");
  if (!find_gguf_architecture(name).value().second.takes_head) {
    fail(ErrorKind::unsupported, "llama.cpp always ties the head of ", name,
         ", and would not load a file in which it differs from the table. Write a folder, or train both alike.");
  }
  return {.stored = "output.weight", .own = own};
}

/// The type that `types` asks for each matrix of the file, if it asks.
std::map<std::string, BlockType> asked_types(const std::vector<StoredTensor>& stored, const Checkpoint& checkpoint,
                                             const ChangedTypes& types) {
  if (!types.dtype && types.quantization == GgufQuantization::none) return {};
  std::vector<GgufTensor> tensors;
  for (const auto& tensor : stored) {
    // llama.cpp wants some, such as convolutions, in f32 whatever the file's type.
    const bool is_numbers = std::ranges::any_of(checkpoint.gguf->links, [&](const TensorLink& link) {
      return link.stored == tensor.name && link.form != TensorLink::Form::weight;
    });
    if (tensor.shape.size() < 2 || is_numbers) continue;
    tensors.push_back({tensor.name, widened_blocks(tensor.bytes, tensor.type, tensor.shape, tensor.name)});
  }
  std::vector chosen(tensors.size(), block_type_of(types.dtype.value_or(DType::F32)));
  if (types.quantization != GgufQuantization::none) {
    const auto model = whole_model_config(checkpoint);
    chosen = mixed_types(tensors, types.quantization, gguf_architecture(model), model);
  }
  std::map<std::string, BlockType> asked;
  for (std::size_t i = 0; i < tensors.size(); ++i) asked[tensors[i].name] = chosen[i];
  return asked;
}

class TensorRewriter {
 public:
  TensorRewriter(const Checkpoint& checkpoint, const std::vector<bool>& untrained, const ChangedTypes& types)
      : checkpoint_(checkpoint), source_(*checkpoint.gguf), untrained_(untrained), tensors_(source_.header.tensors) {
    for (const auto& link : source_.links) {
      links_[link.stored].push_back(link);
      if (link.need != TensorLink::Need::never &&
          !same_extents(checkpoint.tensor(link.own).bytes(), source_.opened_tensors.at(link.own).bytes()))
        changed_.insert(link.stored);
    }
    for (const auto& item : checkpoint.tensors) {
      if (source_.opened_tensors.contains(item.first)) continue;
      const auto link = link_of_new(item.first, checkpoint);
      links_[link.stored] = {link};
      changed_.insert(link.stored);
      tensors_.emplace_back(*source_.header.tensor("token_embd.weight")).name = link.stored;
    }
    asked_ = asked_types(tensors_, checkpoint, types);
  }

  RewrittenGguf add_to(GgufFile& file) {
    std::uint64_t size = 0;
    for (const auto& stored : tensors_) {
      const auto now = changed_.contains(stored.name) ? rewritten(stored) : stored;
      file.add_blocks(now.name, now.shape, now.type, now.bytes);
      size += now.bytes.size();
    }
    tell_of_widening(size);
    return {.largest_rounding = sum_.largest_rounding,
            .relative_rounding = sum_.change == 0 ? 0 : std::sqrt(sum_.rounding / sum_.change),
            .share_lost = sum_.change == 0 ? 0 : sum_.lost / sum_.change};
  }

 private:
  StoredTensor rewritten(const StoredTensor& stored) {
    const auto& links = links_.at(stored.name);
    const auto before = widened_blocks(stored.bytes, stored.type, stored.shape, stored.name);
    if (keeps_rows(links.front()) && !stored.shape.empty()) return with_rows(stored, before, links.front());

    Checkpoint parts;
    for (const auto& link : links) parts.tensors[link.own] = checkpoint_.tensor(link.own);
    const auto after = gguf_tensors(links, parts, DType::F32).at(0).values;
    if (after.numel() != before.numel())
      fail(ErrorKind::mismatch, in_quotes(stored.name), " would have another shape than the file's settings give it.");
    const auto change = judged(stored, before, after.reshape(stored.shape));
    if (change.change == 0) return stored;
    return {stored.name, change.type, stored.shape, quantized_blocks(change.prepared(after), change.type, stored.name)};
  }

  StoredTensor with_rows(const StoredTensor& stored, const LazyTensor& before, const TensorLink& link) {
    const auto& tensor = checkpoint_.tensor(link.own);
    const auto runs = row_runs(tensor, link, source_);
    auto type = stored.type;
    auto values = tensor;
    const auto [old, now] = trained_rows(before, tensor, runs);
    if (now.numel() > 0 && is_plain_float(now.dtype())) {
      const auto change = judged(stored, old, now);
      if (change.change == 0 && now.shape() == stored.shape) return stored;
      type = change.type;
      values = change.prepared(tensor);
    }
    const bool makes_rows = std::ranges::any_of(
        runs, [&](const RowRun& run) { return run.from == nullptr || run.from->type != stored.type; });
    if (makes_rows && needs_importance(type)) {
      notify(concat(in_quotes(stored.name), " is now in q8_0, since new rows in ", block_type_name(type),
                    " would need an importance matrix."));
      type = BlockType::q8_0;
    }
    if (!blocks_size(type, tensor.shape())) type = BlockType::f16;
    return {stored.name, type, tensor.shape(), spliced_blocks(values, runs, type, stored.name)};
  }

  /// The computed rows of `after` that hold more than starting values, as they were and as they are. A row that the
  /// file lacks was zero.
  [[nodiscard]] std::pair<LazyTensor, LazyTensor> trained_rows(const LazyTensor& before, const LazyTensor& after,
                                                               const std::vector<RowRun>& runs) const {
    const auto first = after.rows(0, 1);
    if (first.shape() != before.rows(0, 1).shape()) return {};
    const bool is_table = after.shape().front() == std::ssize(untrained_);
    const auto zero = LazyTensor(at::zeros(first.shape(), scalar_type_of(before.dtype()))).bytes();
    auto shape = after.rows(0, 0).shape();
    Bytes old;
    Bytes now;
    for (const auto& run : runs) {
      for (auto row = run.begin; run.from == nullptr && row < run.begin + run.count; ++row) {
        if (is_table && untrained_[row]) continue;
        old.append(row < before.shape().front() ? before.rows(row, 1).bytes() : zero);
        now.append(after.rows(row, 1).bytes());
        ++shape.front();
      }
    }
    return {{before.dtype(), shape, old}, {after.dtype(), shape, now}};
  }

  StoredChange judged(const StoredTensor& stored, const LazyTensor& before, const LazyTensor& after) {
    const auto asked = asked_.contains(stored.name) ? std::optional(asked_.at(stored.name)) : std::nullopt;
    const auto change =
        stored_change(before, after, stored.type, asked, stored.name, /*has_other_rows=*/after.shape() != stored.shape);
    sum_.change += change.change;
    sum_.rounding += change.rounding;
    sum_.lost += change.lost;
    sum_.largest_rounding = std::max(sum_.largest_rounding, change.largest_rounding);
    if (!asked && change.type != stored.type) ++widened_[change.type];
    return change;
  }

  void tell_of_widening(std::uint64_t size) const {
    if (widened_.empty()) return;
    std::string counts;
    for (const auto& [type, count] : widened_)
      counts += concat(counts.empty() ? "" : ", ", count, " in ", block_type_name(type));
    std::uint64_t old_size = 0;
    for (const auto& tensor : source_.header.tensors) old_size += tensor.bytes.size();
    const auto shift = old_size < (10U << 20) ? 10 : 20;
    notify(concat("Some matrices now have a wider type, as their own would round their change away: ", counts,
                  ". The weights take ", size >> shift, shift == 10 ? " KiB" : " MiB", " in place of ",
                  old_size >> shift,
                  widened_.contains(BlockType::f16) || widened_.contains(BlockType::f32)
                      ? ". With `dtype=q8_0` they take less, and keep the change under a little noise."
                      : "."));
  }

  const Checkpoint& checkpoint_;
  const GgufSource& source_;
  const std::vector<bool>& untrained_;
  std::vector<StoredTensor> tensors_;  ///< The source's. A new head starts as the input table.
  std::map<std::string, std::vector<TensorLink>> links_;
  std::set<std::string> changed_;
  std::map<std::string, BlockType> asked_;
  StoredChange sum_;
  std::map<BlockType, std::int64_t> widened_;
};

}  // namespace

RewrittenGguf add_changed_tensors(GgufFile& file, const Checkpoint& checkpoint, const std::vector<bool>& untrained,
                                  const ChangedTypes& types) {
  return TensorRewriter(checkpoint, untrained, types).add_to(file);
}

}  // namespace tokengraft
