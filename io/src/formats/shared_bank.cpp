#include "formats/shared_bank.h"

#include <algorithm>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFamily = "the-net-shared-aliases-";
constexpr const char* kFormat = "the-net-shared-aliases-v2";

/// The cache keeps a model as models--NAME/snapshots/REVISION/, whose files are links into models--NAME/blobs/.
fs::path boundary_of(const fs::path& folder) {
  for (fs::path above = folder.parent_path(); above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == "snapshots" && above.parent_path().filename().string().starts_with("models--")) {
      return above.parent_path();
    }
  }
  return folder;
}

}  // namespace

bool is_shared_bank_index(const fs::path& path) {
  return fs::is_regular_file(path) && read_text(path).find(kFormat) != std::string::npos;
}

std::optional<IndexedBank> read_shared_bank(const Json& index, const std::string& what) {
  const auto field = [&](const char* key) {
    const bool present = index.contains("metadata") && index["metadata"].contains(key);
    return present && index["metadata"][key].is_string() ? index["metadata"][key].get<std::string>() : std::string();
  };
  const auto required = [&](const char* key) {
    if (field(key).empty()) fail(ErrorKind::damaged, what, " describes a shared bank, but has no metadata.", key, '.');
    return field(key);
  };
  if (!field("format").starts_with(kFamily)) return std::nullopt;
  if (field("format") != kFormat) {
    fail(ErrorKind::unsupported, what, " has format ", in_quotes(field("format")), "; only '", kFormat,
         "' is supported.");
  }

  SharedBank bank{.tensor = required("alias_tensor"), .alias_prefix = required("alias_prefix")};
  for (const auto& entry : index["weight_map"].items()) {
    if (entry.key().starts_with(bank.alias_prefix) && entry.key() != bank.tensor) bank.aliases.insert(entry.key());
  }
  return IndexedBank{std::move(bank), required("canonical_bank")};
}

void write_shared_bank(const SharedBank& bank, Json& index) {
  if (!index["weight_map"].contains(bank.tensor)) {
    fail(ErrorKind::not_found, "The checkpoint has aliases of ", in_quotes(bank.tensor), ", but no such tensor.");
  }
  const Json file = index["weight_map"][bank.tensor];
  index["metadata"].update({{"format", kFormat},
                            {"alias_prefix", bank.alias_prefix},
                            {"alias_tensor", bank.tensor},
                            {"canonical_bank", file}});
  for (const std::string& alias : bank.aliases) index["weight_map"][alias] = file;
}

void require_resolves_inside(const fs::path& file, const fs::path& folder) {
  const fs::path boundary = boundary_of(fs::canonical(folder));
  const fs::path resolved = fs::weakly_canonical(file);
  if (std::ranges::mismatch(boundary, resolved).in1 != boundary.end()) {
    fail(ErrorKind::damaged, file, " is a link to ", resolved,
         ", which is outside the shared bank's folder. Put the file itself in its place.");
  }
}

}  // namespace tokengraft
