#include <algorithm>
#include <unordered_set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/pt.h"

#include "formats/pt/container.h"
#include "formats/pt/storage.h"

namespace tokengraft {
namespace {

using Kind = PickleObject::Kind;
using Objects = std::vector<const PickleObject*>;

constexpr std::size_t kMaxDepth = 64;
constexpr std::size_t kMaxRank = 64;
constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor";

std::string key_text(const PtValue& key) {
  if (const auto* text = key.get_if<std::string>()) return *text;
  if (const auto* opaque = key.get_if<PtValue::Opaque>()) return opaque->type;
  return plain_json(key).dump();
}

/// Unfolds a pickle's graph into a tree of values.
class TreeBuilder {
 public:
  TreeBuilder(const PtContainer& container, const std::string& what) : container_(container), what_(what) {}

  PtValue build(const PickleObject& object) {
    if (std::ranges::find(ancestors_, &object) != ancestors_.end()) {
      fail(ErrorKind::unsupported, what_, " holds a list or dict that contains itself.");
    }
    if (ancestors_.size() == kMaxDepth)
      fail(ErrorKind::limit, what_, " nests past the limit of ", kMaxDepth, " levels.");
    charge(1, object.text.size());
    ancestors_.push_back(&object);
    PtValue value = convert(object);
    ancestors_.pop_back();
    return value;
  }

  /// How many storages no tensor of the tree reads.
  [[nodiscard]] std::size_t unread_storages() const { return container_.storages.size() - read_storages_.size(); }

 private:
  /// A shared object costs again each time that it is used.
  void charge(std::size_t values, std::size_t text_bytes) {
    values_ += values;
    text_bytes_ += text_bytes;
    if (values_ > kMaxPickleValues || text_bytes_ > kMaxPickleBytes) {
      fail(ErrorKind::limit, what_, " expands past the limit of ", kMaxPickleValues, " values or ", kMaxPickleBytes,
           " bytes of text.");
    }
  }

  PtValue convert(const PickleObject& object) {
    switch (object.kind) {
      case Kind::none:
        return {};
      case Kind::boolean:
        return object.integer != 0;
      case Kind::integer:
        return object.integer;
      case Kind::big_integer:
        return PtValue::Opaque{"builtins.int"};
      case Kind::real:
        return object.real;
      case Kind::string:
        if (is_utf8(object.text)) return object.text;
        [[fallthrough]];
      case Kind::bytes:
        return PtValue::Opaque{"builtins.bytes"};
      case Kind::sequence:
        return list(object.items);
      case Kind::persistent:
        return PtValue::Opaque{"torch.Storage"};
      case Kind::call:
        if (!object.keyed) return call(object.text, object.arguments->items);
        [[fallthrough]];
      case Kind::dict:
      case Kind::instance:
      case Kind::global:
        break;
    }
    if (object.keyed) return dict(object.items);
    return PtValue::Opaque{printable(object.text)};
  }

  PtValue list(const Objects& items) {
    PtValue::List values;
    for (const PickleObject* item : items) values.push_back(build(*item));
    return values;
  }

  PtValue dict(const Objects& keys_and_values) {
    PtValue::Dict entries;
    for (std::size_t i = 0; i < keys_and_values.size(); i += 2) {
      const PickleObject& key = *keys_and_values[i];
      if (key.kind == Kind::string) require_utf8(key.text, "a key in " + what_);
      // A dict cannot be a key in Python, and nested ones would double their escapes at each level.
      if (in_key_) damaged("a dict is used as a key");
      in_key_ = true;
      std::string text = key_text(build(key));
      in_key_ = false;
      entries.emplace_back(std::move(text), build(*keys_and_values[i + 1]));
    }
    return entries;
  }

  [[noreturn]] void damaged(std::string_view problem) const {
    fail(ErrorKind::damaged, what_, " is damaged: ", problem, '.');
  }

  const PickleObject& argument(const Objects& arguments, std::size_t index, Kind kind) const {
    if (index >= arguments.size() || arguments[index]->kind != kind) damaged("an object has the wrong arguments");
    return *arguments[index];
  }

  PtValue call(const std::string& function, const Objects& arguments) {
    if (function.starts_with(kRebuildTensor)) return tensor(function, arguments);
    if (function.starts_with("torch._utils._rebuild_parameter") || function == "torch.nn.parameter.Parameter") {
      return build(argument(arguments, 0, Kind::call));
    }
    if (function == "torch._tensor._rebuild_from_type_v2") {  // A tensor with attributes, or of a subclass.
      const std::string& inner = argument(arguments, 0, Kind::global).text;
      require_data_builder(inner, what_);
      if (!inner.starts_with(kRebuildTensor)) damaged("a tensor is built from something else");
      return tensor(inner, argument(arguments, 2, Kind::sequence).items);
    }
    if (function == "torch.Size" || function == "builtins.set" || function == "builtins.frozenset") {
      return arguments.empty() ? PtValue::List{} : list(argument(arguments, 0, Kind::sequence).items);
    }
    if (function == "collections.OrderedDict") {  // Python 2 passed its entries as pairs.
      Objects flat;
      for (const PickleObject* pair : arguments.empty() ? Objects{} : argument(arguments, 0, Kind::sequence).items) {
        if (pair->items.size() != 2) damaged("a key has no value");
        flat.insert(flat.end(), pair->items.begin(), pair->items.end());
      }
      return dict(flat);
    }
    return PtValue::Opaque{function == "_codecs.encode" ? "builtins.bytes" : function};
  }

  Shape integers(const PickleObject& sequence) {
    if (sequence.items.size() > kMaxRank)
      fail(ErrorKind::limit, what_, " has a tensor past the limit of ", kMaxRank, " axes.");
    charge(sequence.items.size(), 0);
    Shape values;
    for (std::size_t i = 0; i < sequence.items.size(); ++i) {
      values.push_back(argument(sequence.items, i, Kind::integer).integer);
    }
    return values;
  }

  /// (storage, offset, shape, strides, requires_grad, hooks, dtype in version 3 only, optional flags)
  LazyTensor tensor(const std::string& function, const Objects& arguments) {
    const StorageId id = parse_storage_id(argument(arguments, 0, Kind::persistent), what_);
    const bool has_dtype = function.ends_with("_v3");
    const std::size_t flags = has_dtype ? 7 : 6;
    if (arguments.size() > flags && !arguments[flags]->items.empty()) {
      fail(ErrorKind::unsupported, what_,
           " holds a lazily conjugated or negated tensor. Save tensor.resolve_conj().resolve_neg() instead.");
    }
    read_storages_.insert(id.key);
    return view_storage(container_.storages.at(id.key),
                        {.dtype = has_dtype ? torch_dtype(argument(arguments, 6, Kind::global), what_) : id.dtype,
                         .offset = argument(arguments, 1, Kind::integer).integer,
                         .shape = integers(argument(arguments, 2, Kind::sequence)),
                         .strides = integers(argument(arguments, 3, Kind::sequence))},
                        what_);
  }

  const PtContainer& container_;
  const std::string& what_;
  Objects ancestors_;
  bool in_key_ = false;
  std::size_t values_ = 0;
  std::size_t text_bytes_ = 0;
  std::unordered_set<std::string> read_storages_;
};

}  // namespace

PtValue open_pt(const std::filesystem::path& path) {
  const std::string what = concat(path);
  const PtContainer container = open_pt_container(InputFile::open(path), what);
  TreeBuilder builder(container, what);
  PtValue value = builder.build(*container.pickle.root);
  if (const std::size_t unread = builder.unread_storages(); unread > 0) {
    warn(concat(what, ": ", unread,
                " of its stored tensors lie inside Python objects other than dicts and lists, and are left out. "
                "For a module, save its state_dict()."));
  }
  return value;
}

}  // namespace tokengraft
