#include <algorithm>

#include <fnmatch.h>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/vocabulary.h"

#include "architectures/model_config.h"
#include "architectures/table_names.h"

namespace tokengraft {
namespace {

[[noreturn]] void refuse_quantised(const std::string& name, const LazyTensor& tensor) {
  fail(ErrorKind::unsupported, in_quotes(name), " (", dtype_name(tensor.dtype()),
       ") belongs to a quantised embedding table or head. Edit the model before it is quantised, then quantise the "
       "result.");
}

/// The sizes other than the vocabulary's that a config states.
struct OtherSizes {
  std::set<std::int64_t> widths;
  std::set<std::int64_t> positions;

  void collect(const OrderedJson& config) {
    for (auto item = config.begin(); item != config.end(); ++item) {
      const std::string& key = item.key();
      if (item->is_object()) collect(*item);
      if (!item->is_number_integer() || is_vocab_size_key(key) || is_token_id_key(key)) continue;
      const auto size = item->get<std::int64_t>();
      const bool is_length = std::ranges::any_of(std::array{"position", "ctx", "len", "window"},
                                                 [&](const char* word) { return key.find(word) != std::string::npos; });
      if (size > 0 && size < (std::int64_t{1} << 31)) (is_length ? positions : widths).insert(size);
    }
  }

  /// Whether an axis of `name` could have `size` for a reason other than the vocabulary.
  [[nodiscard]] bool explain(const std::string& name, const Shape& shape, std::int64_t size) const {
    if (widths.contains(size)) return true;
    // Learned positions (two more in BART), and stored causal masks.
    const bool by_position =
        name.find("pos") != std::string::npos || name.find("wpe") != std::string::npos || shape.size() == 4;
    if (by_position && (positions.contains(size) || positions.contains(size - 2))) return true;
    if (!is_in_layer(name)) return false;
    // Layers fuse projections and multiply heads by their width.
    return std::ranges::any_of(widths, [&](std::int64_t width) {
      return size % width == 0 && (size / width <= 4 || widths.contains(size / width));
    });
  }
};

/// The most specific hint for `name`, if there is one.
const std::optional<std::int64_t>* hint_for(const std::string& name, const TableHints& hints) {
  if (hints.axes.contains(name)) return &hints.axes.at(name);
  for (const auto& [pattern, axis] : hints.axes) {
    if (::fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return &axis;
  }
  return nullptr;
}

void require_hints_match(const Checkpoint& checkpoint, const TableHints& hints) {
  for (const auto& [pattern, axis] : hints.axes) {
    const TableHints one{.axes = {{pattern, axis}}};
    if (std::ranges::none_of(checkpoint.tensors,
                             [&](const auto& item) { return hint_for(item.first, one) != nullptr; })) {
      fail(ErrorKind::not_found, "`hints.axes` names ", in_quotes(pattern), ", which matches no tensor.");
    }
  }
}

bool has_axis(const Shape& shape, std::int64_t axis, std::int64_t size) {
  return axis >= 0 && axis < std::ssize(shape) && shape[axis] == size;
}

Table hinted_table(const std::string& name, const LazyTensor& tensor, std::int64_t axis, std::int64_t rows) {
  if (!has_axis(tensor.shape(), axis, rows)) {
    fail(ErrorKind::mismatch, in_quotes(name), " has shape ", shape_text(tensor.shape()), ", so axis ", axis,
         " is not the vocabulary's ", rows, ".");
  }
  return {name, tensor.numel() == rows ? TableRole::bias : TableRole::other, axis};
}

/// Gemma 3n's per-layer table, or an encoder with a vocabulary of its own, has another size and stays. A head cannot.
void require_no_stray_head(const std::string& name, const LazyTensor& tensor, const Table& input, std::int64_t rows,
                           const OrderedJson& config) {
  if (!name.ends_with("lm_head.weight") || tensor.shape().size() != 2) return;
  if (stated_vocab_sizes(config).size() > 1 && stated_vocab_sizes(config).contains(tensor.shape()[0])) {
    warn(concat(in_quotes(name), " has a vocabulary of its own, of ", tensor.shape()[0], " rows, and is not edited."));
    return;
  }
  fail(ErrorKind::mismatch, in_quotes(name), " has ", tensor.shape()[0], " rows, but ", in_quotes(input.name), " has ",
       rows, ". If it does not follow the vocabulary, pass `hints.axes` ", printable(name), "=none.");
}

}  // namespace

const Table* VocabTables::find(TableRole role) const {
  const auto found = std::ranges::find(all, role, &Table::role);
  return found == all.end() ? nullptr : &*found;
}

Table find_input_table(const Checkpoint& checkpoint, const TableHints& hints) {
  const auto config = checkpoint.config();
  const auto stated = text_setting(config, "vocab_size");
  const auto sizes = stated_vocab_sizes(config);
  std::string best = hints.input;
  std::tuple<bool, bool, std::int64_t, int, std::int64_t> best_score;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (is_quantised_table_part(name) && hint_for(name, hints) == nullptr) refuse_quantised(name, tensor);
    const auto known = look_up_table_name(name);
    if (!hints.input.empty() || !known || known->role != TableRole::input || tensor.shape().size() != 2) continue;
    const auto rows = tensor.shape()[0];
    const auto score = std::tuple(stated == rows, sizes.contains(rows), rows, -known->rank, -std::ssize(name));
    if (best.empty() || score > best_score) std::tie(best, best_score) = std::tuple(name, score);
  }
  if (best.empty() && checkpoint.gguf) {
    fail(ErrorKind::not_found, checkpoint.path,
         " has no 'token_embd.weight', so it is no language model. It may be an adapter or a projector: name the "
         "model's own file.");
  }
  if (best.empty())
    fail(ErrorKind::not_found, "No tensor of ", checkpoint.path,
         " has the name of an embedding table. Name it with `hints.input=NAME`.");

  // An alias is not stored: reading or editing it means its bank.
  if (checkpoint.bank && checkpoint.bank->aliases.contains(best)) best = checkpoint.bank->tensor;
  const auto& table = checkpoint.tensor(best);
  if (table.shape().size() != 2 || table.numel() == 0)
    fail(ErrorKind::usage, in_quotes(best), " has shape ", shape_text(table.shape()),
         ", so it is not an embedding table.");
  if (best == "embeddings" && table.dtype() == DType::I8) {
    fail(ErrorKind::unsupported,
         "This static model's table is quantised to int8. Widen it first: 'tokengraft convert MODEL --dtype f32 -o "
         "OUT'.");
  }
  if (!is_plain_float(table.dtype())) refuse_quantised(best, table);
  if (best == "embeddings" && checkpoint.tensors.contains("mapping")) {
    fail(ErrorKind::unsupported,
         "This static model's vocabulary is quantised: its tokens share rows, by the tensor "
         "'mapping'. Edit the model before it is quantised, then quantise the result.");
  }
  return {best, TableRole::input};
}

VocabTables find_tables(const Checkpoint& checkpoint, const TableHints& hints) {
  require_hints_match(checkpoint, hints);
  const auto input = find_input_table(checkpoint, hints);
  const Shape& input_shape = checkpoint.tensor(input.name).shape();
  VocabTables tables{input_shape[0], {input}};

  const auto config = checkpoint.config();
  if (const auto sizes = stated_vocab_sizes(config); !sizes.empty() && !sizes.contains(tables.rows)) {
    fail(ErrorKind::mismatch, in_quotes(input.name), " has ", tables.rows,
         " rows, but config.json gives a vocabulary of ", *sizes.rbegin(),
         ". Correct the config, or name the right table with `hints.input=NAME`.");
  }
  OtherSizes other_sizes{.widths = {input_shape[1]}};
  other_sizes.collect(config);

  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name == input.name) continue;
    const Shape& shape = tensor.shape();
    const auto known = look_up_table_name(name);
    const auto* hint = hint_for(name, hints);
    if (hint != nullptr && !hint->has_value()) continue;
    if (known && has_axis(shape, known->axis, tables.rows) && (hint == nullptr || *hint == known->axis) &&
        (known->axis == 0 || shape[0] != shape[1])) {  // BERT's square predictions.dense is no table.
      const bool holds_ids = known->role == TableRole::other || known->role == TableRole::compressed_ids;
      if (!is_plain_float(tensor.dtype()) && !(holds_ids && dtype_bits(tensor.dtype()) >= 32))
        refuse_quantised(name, tensor);
      tables.all.push_back({name, known->role, known->axis});
    } else if (hint != nullptr) {
      tables.all.push_back(hinted_table(name, tensor, **hint, tables.rows));
    } else if (const auto axis = std::ranges::find(shape, tables.rows); axis == shape.end()) {
      require_no_stray_head(name, tensor, input, tables.rows, config);
    } else if (!other_sizes.explain(name, shape, tables.rows)) {
      fail(ErrorKind::unsupported, in_quotes(name), " has shape ", shape_text(shape),
           ", and only the vocabulary explains its ", tables.rows, ". Pass `hints.axes` ", printable(name), "=",
           axis - shape.begin(), " if it has a slice for each token, or `hints.axes` ", printable(name),
           "=none if not.");
    }
  }
  return tables;
}

bool are_tied(const Checkpoint& checkpoint, const Table& a, const Table& b) {
  const LazyTensor& first = checkpoint.tensor(a.name);
  const LazyTensor& second = checkpoint.tensor(b.name);
  if (a.name == b.name) return true;
  if (a.axis != b.axis || first.dtype() != second.dtype() || first.shape() != second.shape()) return false;
  return a.role != b.role ? is_tied_copy(checkpoint, a.name, b.name) : same_bytes(first.bytes(), second.bytes());
}

}  // namespace tokengraft
