#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "apply/edit_table.h"
#include "apply/live_tables.h"

namespace tokengraft {
namespace {

std::string label_of(const LiveTable& table) {
  if (table.role == TableRole::input) return "input table";
  if (table.role == TableRole::head) return "head";
  return table.role == TableRole::bias ? "bias" : "table";
}

at::Tensor edited_values(const VocabEdit& edit, const LiveTable& table, std::uint64_t stream, bool tied) {
  const at::Tensor& old = table.tensor;
  if (table.axis < 0 || table.axis >= old.dim() || old.size(table.axis) != edit.old_rows) {
    fail(ErrorKind::mismatch, "The edit was planned for ", edit.old_rows, " rows, but the ", label_of(table),
         " has shape ", old.sizes(), ".");
  }
  if (table.role == TableRole::compressed_ids)
    fail(ErrorKind::unsupported, "An Engram id map needs both tokenizers. Use extend_compressed_ids.");
  if (table.role != TableRole::other && !is_plain_float(dtype_of(old.scalar_type()))) {
    fail(ErrorKind::unsupported, "The ", label_of(table), " is quantised (", old.scalar_type(), ").");
  }
  return edit_table(edit, {label_of(table), table.role, table.axis}, LazyTensor(old), stream, tied)
      .load()
      .to(old.device());
}

void replace_values(const at::Tensor& parameter, const at::Tensor& values) {
  parameter.mutable_grad().reset();
  // A graph that is still alive keeps the old accumulator, which would insist on the old shape. Autograd lets go of it
  // when the dtype changes.
  if (parameter.requires_grad())
    parameter.set_data(
        at::empty({0}, values.options().dtype(values.scalar_type() == at::kDouble ? at::kFloat : at::kDouble)));
  parameter.set_data(values);
}

}  // namespace

std::vector<LiveTable> tables_of(const torch::nn::Embedding& input, const torch::nn::Linear& head) {
  if (input.is_empty()) fail(ErrorKind::usage, "The input table is an empty module holder.");
  std::vector<LiveTable> tables = {{input->weight, TableRole::input}};
  if (!head.is_empty()) tables.push_back({head->weight, TableRole::head});
  if (!head.is_empty() && head->bias.defined()) tables.push_back({head->bias, TableRole::bias});
  return tables;
}

bool share_memory(const at::Tensor& a, const at::Tensor& b) {
  return a.const_data_ptr() == b.const_data_ptr() && a.sizes() == b.sizes() && a.strides() == b.strides();
}

void apply(const VocabEdit& edit, const std::vector<LiveTable>& tables) {
  (void)edit.old_to_new();  // Validates the plan.
  std::vector<at::Tensor> values;
  std::uint64_t stream = 0;
  for (const auto& table : tables) {
    if (!table.tensor.defined()) fail(ErrorKind::usage, "The ", label_of(table), " is an undefined tensor.");
    const auto twin = std::ranges::find_if(
        tables, [&](const LiveTable& other) { return &other == &table || share_memory(other.tensor, table.tensor); });
    const bool tied =
        table.role == TableRole::input && std::ranges::none_of(tables, [&](const LiveTable& other) {
          return other.role == TableRole::head && other.tensor.defined() && !share_memory(other.tensor, table.tensor);
        });
    values.push_back(&*twin == &table ? edited_values(edit, table, stream++, tied) : values[twin - tables.begin()]);
  }
  for (std::size_t i = 0; i < tables.size(); ++i) replace_values(tables[i].tensor, values[i]);
}

void apply(const VocabEdit& edit, torch::nn::Embedding& input, const torch::nn::Linear& head) {
  auto padding = input.is_empty() ? std::nullopt : input->options.padding_idx();
  if (padding && *padding < edit.old_rows) {
    padding = edit.old_to_new()[*padding];
    if (*padding < 0)
      fail(ErrorKind::mismatch, "The edit would drop the table's padding row, ", *input->options.padding_idx(), ".");
  }
  tokengraft::apply(edit, tables_of(input, head));
  input->options.num_embeddings(edit.new_rows()).padding_idx(padding);
  if (head.is_empty()) return;
  head.ptr()->options.out_features(edit.new_rows());
  // `head->weight = input->weight` ties the two, but leaves the head's registered parameter behind at the old size.
  const auto registered = head->named_parameters(false);
  if (const auto* stale = registered.find("weight"); stale != nullptr && !stale->is_same(head->weight)) {
    replace_values(*stale, head->weight.detach());
  }
}

}  // namespace tokengraft
