#include "tokengraft/io/checkpoint.h"

#include "tokengraft/core/error.h"

#include "bytes/system_error.h"
#include "formats/open.h"

namespace tokengraft {

namespace fs = std::filesystem;

Checkpoint Checkpoint::open(const std::string& source, const OpenOptions& options) {
  return with_system_errors("read", [&] {
    const bool local = fs::exists(source);
    auto location = fs::absolute(local ? fs::path(source) : resolve_hub_name(source, options));
    // A file keeps its own name, which in the Hugging Face cache is a link to a blob with none.
    const bool is_folder = fs::is_directory(location);
    location = is_folder ? fs::canonical(location) : fs::canonical(location.parent_path()) / location.filename();
    auto checkpoint = is_folder ? open_folder(location, options) : open_weights(location, options);
    checkpoint.name = source;
    checkpoint.path = location;
    return checkpoint;
  });
}

std::vector<fs::path> Checkpoint::sources() const {
  auto all = other_sources;
  all.push_back(path);
  return all;
}

const LazyTensor& Checkpoint::tensor(const std::string& tensor_name) const {
  if (const auto found = tensors.find(tensor_name); found != tensors.end()) return found->second;
  if (bank && bank->aliases.contains(tensor_name) && tensor_name != bank->tensor) return tensor(bank->tensor);
  constexpr int kShown = 6;
  auto near = tensors.lower_bound(tensor_name);
  for (int i = 0; i < kShown / 2 && near != tensors.begin(); ++i) --near;
  std::string similar;
  for (int i = 0; i < kShown && near != tensors.end(); ++i, ++near)
    similar += (i == 0 ? " Nearby names: " : ", ") + in_quotes(near->first);
  fail(ErrorKind::not_found, path, " has no tensor ", in_quotes(tensor_name), ".", similar);
}

std::optional<std::string> Checkpoint::text(const std::string& file) const {
  const auto found = files.find(file);
  if (found == files.end()) return std::nullopt;
  require_text_size(found->second.size(), path / file);
  refuse_lfs_pointer(found->second, path / file);
  return found->second.text();
}

OrderedJson Checkpoint::config(const std::string& file) const {
  if (!files.contains(file)) return OrderedJson::object();
  return parse_config(*text(file), concat(path / file));
}

void Checkpoint::set_config(const OrderedJson& value, const std::string& file) {
  files[file] = Bytes::of_text(dump_config(value));
}

}  // namespace tokengraft
