#include "tokengraft/io/diff.h"

#include <algorithm>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft {
namespace {

/// Of two tensors of one dtype whose rows have one shape.
void find_changed_rows(const LazyTensor& a, const LazyTensor& b, TensorChange& change) {
  const auto note = [&](std::int64_t row) {
    if (std::cmp_less(change.changed_row_count++, TensorChange::kListedRows)) change.changed_rows.push_back(row);
  };
  if (a.shape().empty() || (dtype_bits(a.dtype()) < 8 && a.shape() == b.shape())) {  // Rows need not be whole bytes.
    if (!same_bytes(a.bytes(), b.bytes())) note(0);
    return;
  }
  if (a.numel() == 0 || b.numel() == 0 || dtype_bits(a.dtype()) < 8) return;
  const auto rows = std::min(a.shape()[0], b.shape()[0]);
  const auto row_bytes = static_cast<std::int64_t>(a.bytes().size()) / a.shape()[0];
  const auto step = (std::int64_t{1} << 20) / row_bytes;
  for (std::int64_t begin = 0; begin < rows; begin += std::max<std::int64_t>(step, 1)) {
    if (step == 0) {
      if (!same_bytes(a.rows(begin, 1).bytes(), b.rows(begin, 1).bytes())) note(begin);
      continue;
    }
    const auto count = std::min(step, rows - begin);
    const auto first = a.rows(begin, count).bytes().text();
    const auto second = b.rows(begin, count).bytes().text();
    if (first == second) continue;
    for (std::int64_t i = 0; i < count; ++i) {
      if (first.compare(i * row_bytes, row_bytes, second, i * row_bytes, row_bytes) != 0) note(begin + i);
    }
  }
}

std::optional<TensorChange> compare(const std::string& name, const LazyTensor& a, const LazyTensor& b) {
  TensorChange change{name};
  const Shape& shape = a.shape();
  if (shape.size() == b.shape().size() &&
      (shape.empty() || std::equal(shape.begin() + 1, shape.end(), b.shape().begin() + 1))) {
    if (a.dtype() == b.dtype()) {
      find_changed_rows(a, b, change);
    } else if (is_plain_float(a.dtype()) && is_plain_float(b.dtype())) {
      find_changed_rows(a.to(DType::F64), b.to(DType::F64), change);
    }
  }
  if (change.changed_row_count == 0 && a.dtype() == b.dtype() && shape == b.shape()) return std::nullopt;
  return change;
}

std::set<std::string> names_of(const Checkpoint& checkpoint) {
  auto names = checkpoint.bank ? checkpoint.bank->aliases : std::set<std::string>();
  for (const auto& item : checkpoint.tensors) names.insert(item.first);
  return names;
}

bool share_storage(const LazyTensor& a, const LazyTensor& b) {
  const auto same_range = [](const Extent& x, const Extent& y) {
    return x.source == y.source && x.offset == y.offset && x.size == y.size;
  };
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::ranges::equal(a.bytes().extents(), b.bytes().extents(), same_range);
}

void compare_tensors(const Checkpoint& a, const Checkpoint& b, Difference& difference) {
  const auto in_a = names_of(a);
  const auto in_b = names_of(b);
  std::ranges::set_difference(in_a, in_b, std::back_inserter(difference.only_in_a));
  std::ranges::set_difference(in_b, in_a, std::back_inserter(difference.only_in_b));
  const std::string* last = nullptr;
  std::optional<TensorChange> change;
  for (const auto& name : in_a) {
    if (!in_b.contains(name)) continue;
    // Aliases have one prefix, so they come in a row, and their bank is read once for all of them.
    if (last == nullptr || !share_storage(a.tensor(name), a.tensor(*last)) ||
        !share_storage(b.tensor(name), b.tensor(*last))) {
      change = compare(name, a.tensor(name), b.tensor(name));
    }
    last = &name;
    if (change) difference.tensors.emplace_back(*change).name = name;
  }
}

void compare_tokens(const TokenizerSpec& a, const TokenizerSpec& b, Difference& difference) {
  std::map<std::string, TokenChange> tokens;
  for (const auto& [spec, side] : {std::pair(&a, &TokenChange::id_in_a), std::pair(&b, &TokenChange::id_in_b)}) {
    for (const auto& entry : spec->vocab) tokens[entry.text].*side = entry.id;
    for (const auto& token : spec->added_tokens) tokens[token.content].*side = token.id;
  }
  for (const auto& [text, ids] : tokens) {
    if (ids.id_in_a != ids.id_in_b) difference.tokens.push_back({text, ids.id_in_a, ids.id_in_b});
  }
  std::ranges::sort(difference.tokens, {},
                    [](const TokenChange& change) { return std::pair(change.id_in_b, change.id_in_a); });
  difference.merges_differ = a.merges != b.merges;
}

std::optional<TokenizerSpec> readable_tokenizer(const Checkpoint& checkpoint) {
  try {
    return load_tokenizer_spec(checkpoint);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    warn(concat("Tokens are not compared. ", error.what()));
    return std::nullopt;
  }
}

}  // namespace

Difference diff(const Checkpoint& a, const Checkpoint& b) {
  Difference difference;
  compare_tensors(a, b, difference);
  const auto first = readable_tokenizer(a);
  const auto second = readable_tokenizer(b);
  if (first && second) compare_tokens(*first, *second, difference);
  return difference;
}

}  // namespace tokengraft
