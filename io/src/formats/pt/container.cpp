#include "formats/pt/container.h"

#include <algorithm>

#include <c10/util/Exception.h>
#include <caffe2/serialize/inline_container.h>

#include "tokengraft/core/error.h"

#include "formats/pt/storage.h"

namespace tokengraft {
namespace {

using Kind = PickleObject::Kind;

constexpr std::string_view kZipMagic = "PK\x03\x04";
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

Bytes range_of(const Bytes& file, std::uint64_t offset, std::uint64_t size, const std::string& what) {
  if (offset > file.size() || size > file.size() - offset) {
    fail(ErrorKind::damaged, what, " is cut short: it has ", file.size(), " bytes, but needs ", size, " at offset ",
         offset, ". Copy or download it again.");
  }
  return file.slice(offset, size);
}

[[noreturn]] void refuse_big_endian(const std::string& what) {
  fail(ErrorKind::unsupported, what, " is big-endian. Load and save it with PyTorch on a little-endian machine.");
}

std::map<std::string, StorageId> storage_ids(const Pickle& pickle, const std::string& what) {
  std::map<std::string, StorageId> ids;
  for (const PickleObject& object : pickle.objects) {
    if (!is_storage_id(object)) continue;
    const StorageId id = parse_storage_id(object, what);
    ids.emplace(id.key, id);
  }
  return ids;
}

class ZipInput final : public caffe2::serialize::ReadAdapterInterface {
 public:
  explicit ZipInput(Bytes file) : file_(std::move(file)) {}
  [[nodiscard]] std::size_t size() const override { return file_.size(); }

  /// Throws nothing, as its caller is C: a short count reports the failure.
  std::size_t read(std::uint64_t offset, void* out, std::size_t count, const char* /*what*/) const override {
    if (offset > size() || count > size() - offset) return 0;
    try {
      file_.read(offset, {static_cast<std::byte*>(out), count});
    } catch (...) {
      failure = std::current_exception();
      return 0;
    }
    return count;
  }

  mutable std::exception_ptr failure;

 private:
  Bytes file_;
};

PtContainer read_archive(caffe2::serialize::PyTorchStreamReader& archive, const Bytes& file, const std::string& what) {
  const auto record = [&](const std::string& name) {
    constexpr std::uint64_t kMethodOffset = 8;  // In a zip's local header; 0 means stored.
    if (!archive.hasRecord(name)) fail(ErrorKind::damaged, what, " is damaged: it lacks ", in_quotes(name), '.');
    if (range_of(file, archive.getRecordHeaderOffset(name) + kMethodOffset, 1, what).text()[0] != 0) {
      fail(ErrorKind::unsupported, what,
           " has been compressed, which torch.save never does. Load and save it with PyTorch.");
    }
    return range_of(file, archive.getRecordOffset(name), archive.getRecordSize(name), what);
  };

  if (archive.hasRecord("constants.pkl")) {
    fail(ErrorKind::unsupported, what, " is a TorchScript program. Save torch.jit.load(path).state_dict() instead.");
  }
  if (archive.hasRecord("byteorder") && !same_bytes(record("byteorder"), Bytes::of_text("little"))) {
    refuse_big_endian(what);
  }
  PtContainer container{.pickle = parse_pickle(record("data.pkl"), 0, what)};
  for (const auto& [key, id] : storage_ids(container.pickle, what)) {
    const Bytes& stored = container.storages[key] = record("data/" + key);
    if (stored.size() != id.size) {
      fail(ErrorKind::damaged, what, " is damaged: storage ", in_quotes(key), " has ", stored.size(),
           " bytes, but should have ", id.size, '.');
    }
  }
  return container;
}

PtContainer open_zip(const Bytes& file, const std::string& what) {
  const auto input = std::make_shared<ZipInput>(file);
  try {
    caffe2::serialize::PyTorchStreamReader archive(input);
    return read_archive(archive, file, what);
  } catch (const c10::Error&) {
    if (input->failure) std::rethrow_exception(input->failure);
    fail(ErrorKind::damaged, what,
         " is a zip archive that is cut short, damaged, or not from torch.save. Copy or download it again.");
  }
}

/// Five pickles (magic number, version, facts of the machine, value, storage keys), then each storage after its count.
PtContainer open_legacy(const Bytes& file, const std::string& what) {
  std::uint64_t offset = 0;
  const auto next_pickle = [&] {
    Pickle pickle = parse_pickle(file, offset, what);
    offset = pickle.end;
    return pickle;
  };
  if (next_pickle().root->text != kLegacyMagic || next_pickle().root->integer != 1001) {
    fail(ErrorKind::unsupported, what, " is a pickle, but not one from torch.save.");
  }
  const Pickle machine = next_pickle();
  const auto& facts = machine.root->items;
  for (std::size_t i = 0; i + 1 < facts.size(); i += 2) {
    if (facts[i]->text == "little_endian" && facts[i + 1]->integer == 0) refuse_big_endian(what);
  }

  PtContainer container{.pickle = next_pickle()};
  auto ids = storage_ids(container.pickle, what);
  const Pickle keys = next_pickle();
  for (const PickleObject* key : keys.root->items) {
    const auto id = key->kind == Kind::string ? ids.find(key->text) : ids.end();
    std::int64_t count = 0;
    range_of(file, offset, sizeof count, what).read(0, std::as_writable_bytes(std::span(&count, 1)));
    if (id == ids.end() || count != id->second.count) {
      fail(ErrorKind::damaged, what, " is damaged: storage ", in_quotes(key->text), " is not as its tensors say.");
    }
    container.storages[key->text] = range_of(file, offset + sizeof count, id->second.size, what);
    offset += sizeof count + id->second.size;
    ids.erase(id);
  }
  if (!ids.empty())
    fail(ErrorKind::damaged, what, " is damaged: it lacks storage ", in_quotes(ids.begin()->first), '.');
  return container;
}

}  // namespace

bool starts_like_pt(std::string_view head) {
  return head.starts_with(kZipMagic) ||
         (head.size() >= 2 && static_cast<Opcode>(head[0]) == Opcode::PROTO && head[1] >= 2 && head[1] <= 5);
}

PtContainer open_pt_container(const std::shared_ptr<const InputFile>& file, const std::string& what) {
  const Bytes bytes(Extent{.source = file, .size = file->size()});
  const std::string head = bytes.slice(0, std::min<std::uint64_t>(bytes.size(), kZipMagic.size())).text();
  if (!starts_like_pt(head)) {
    fail(ErrorKind::damaged, what,
         " is not from torch.save: it is neither a zip archive nor a pickle of protocol 2 to 5.");
  }
  return head == kZipMagic ? open_zip(bytes, what) : open_legacy(bytes, what);
}

}  // namespace tokengraft
