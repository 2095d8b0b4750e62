#include "formats/pt/storage.h"

#include <algorithm>

#include <ATen/ops/empty.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

using Kind = PickleObject::Kind;

/// `expand` makes a tensor of any size from one stored element.
constexpr std::uint64_t kMaxExpandedBytes = std::uint64_t{1} << 30;
constexpr std::int64_t kGatherBytes = std::int64_t{4} << 20;

bool is_contiguous(const StorageView& view) {
  std::int64_t expected = 1;
  for (std::size_t axis = view.shape.size(); axis-- > 0;) {
    if (view.shape[axis] != 1 && view.strides[axis] != expected) return false;
    expected *= view.shape[axis];
  }
  return true;
}

bool lies_within(const StorageView& view, std::int64_t count) {
  if (view.offset >= count) return false;
  std::int64_t room = count - 1 - view.offset;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    const std::int64_t steps = view.shape[axis] - 1;
    if (steps > 0 && view.strides[axis] > room / steps) return false;
    room -= steps * view.strides[axis];
  }
  return true;
}

/// Fills `out` from the elements at `offset`, halving it until each part spans little enough storage to read whole.
void gather(const Bytes& storage, std::int64_t offset, const Shape& strides, const at::Tensor& out) {
  const auto reach = [&](std::int64_t axis) { return (out.size(axis) - 1) * strides[axis]; };
  std::int64_t span = 1;
  std::int64_t widest = 0;
  for (std::int64_t axis = 0; axis < out.dim(); ++axis) {
    span += reach(axis);
    if (reach(axis) > reach(widest)) widest = axis;
  }
  if (span * out.element_size() > kGatherBytes) {
    const std::int64_t half = out.size(widest) / 2;
    gather(storage, offset, strides, out.narrow(widest, 0, half));
    gather(storage, offset + half * strides[widest], strides, out.narrow(widest, half, out.size(widest) - half));
    return;
  }
  const at::Tensor block = at::empty({span}, out.options());
  storage.read(offset * out.element_size(), {static_cast<std::byte*>(block.data_ptr()), block.nbytes()});
  out.copy_(block.as_strided(out.sizes(), strides));
}

}  // namespace

DType torch_dtype(const PickleObject& global, const std::string& what) {
  if (global.kind != Kind::global) fail(ErrorKind::damaged, what, " is damaged: a tensor has no element type.");
  const std::string_view name = std::string_view(global.text).substr(global.text.rfind('.') + 1);
  if (name == "UntypedStorage") return DType::U8;
  for (const TorchType& type : kTorchTypes) {
    if (type.name == name) return type.dtype;
  }
  fail(ErrorKind::unsupported, what, " holds elements of type ", in_quotes(global.text),
       ", which safetensors has no name for. Cast that tensor in PyTorch and save again.");
}

bool is_storage_id(const PickleObject& object) {
  return object.kind == Kind::persistent && !object.arguments->items.empty() &&
         object.arguments->items.front()->text == "storage";
}

StorageId parse_storage_id(const PickleObject& object, const std::string& what) {
  constexpr std::size_t kMaxKeyBytes = 256;
  // ("storage", class, key, device, count), and in the older layout a sixth field for a view of another storage.
  if (!is_storage_id(object)) fail(ErrorKind::damaged, what, " is damaged: a tensor has no storage.");
  const auto& fields = object.arguments->items;
  if (fields.size() < 5 || fields[2]->kind != Kind::string || fields[2]->text.size() > kMaxKeyBytes ||
      fields[4]->kind != Kind::integer) {
    fail(ErrorKind::damaged, what, " is damaged: a storage has no key or no size.");
  }
  if (fields.size() > 5 && fields[5]->kind != Kind::none) {
    fail(ErrorKind::unsupported, what,
         " holds a view of a storage, from a very old PyTorch. Load and save it with a newer one.");
  }
  StorageId id{.key = fields[2]->text, .dtype = torch_dtype(*fields[1], what), .count = fields[4]->integer};
  const auto size = byte_size(id.dtype, {id.count});
  if (!size) fail(ErrorKind::damaged, what, " is damaged: storage ", in_quotes(id.key), " has size ", id.count, '.');
  id.size = *size;
  return id;
}

LazyTensor view_storage(const Bytes& storage, const StorageView& view, const std::string& what) {
  const std::int64_t width = dtype_bits(view.dtype) / 8;
  const auto count = static_cast<std::int64_t>(storage.size()) / width;
  const auto size = byte_size(view.dtype, view.shape);
  const bool well_formed = size && view.offset >= 0 && view.strides.size() == view.shape.size() &&
                           std::ranges::all_of(view.strides, [](std::int64_t stride) { return stride >= 0; });
  if (well_formed && *size == 0) return {view.dtype, view.shape, Bytes()};
  if (!well_formed || !lies_within(view, count)) {
    fail(ErrorKind::damaged, what, " is damaged: a tensor of shape ", shape_text(view.shape), " with strides ",
         shape_text(view.strides), " at offset ", view.offset, " does not lie in its storage of ", count, " elements.");
  }
  if (*size > std::max(storage.size(), kMaxExpandedBytes)) {
    fail(ErrorKind::limit, what, " expands ", count, " stored elements to shape ", shape_text(view.shape),
         ", past the limit of ", kMaxExpandedBytes, " bytes.");
  }
  if (is_contiguous(view)) return {view.dtype, view.shape, storage.slice(view.offset * width, *size)};

  return LazyTensor::from_rows(view.dtype, view.shape, [storage, view](std::int64_t begin, std::int64_t rows) {
    Shape shape = view.shape;
    shape[0] = rows;
    at::Tensor out = at::empty(shape, scalar_type_of(view.dtype));
    if (rows > 0) gather(storage, view.offset + begin * view.strides[0], view.strides, out);
    return out;
  });
}

}  // namespace tokengraft
