#include "embeddings/llopa_folder.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/surgery/backbone.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

bool is_missing(const fs::path& file) {
  std::error_code error;
  return fs::symlink_status(file, error).type() == fs::file_type::not_found;
}

bool needs_backbone(const fs::path& folder, const std::string& name, const WriteOptions& options) {
  return !name.empty() && (options.force || read_backbone(folder) != name);
}

}  // namespace

Bytes backbone_bytes(const std::string& name) { return Bytes::of_text(dump_config({{"backbone", name}})); }

bool write_backbone(const fs::path& folder, const std::string& name, const WriteOptions& options) {
  require_utf8(name, "The backbone's name");
  if (needs_backbone(folder, name, options)) save_file(backbone_bytes(name), folder / kBackboneFile, options);
  return !name.empty();
}

std::optional<std::string> read_backbone(const fs::path& folder) {
  const auto file = folder / kBackboneFile;
  if (is_missing(file)) return std::nullopt;
  const auto name = parse_config(read_text(file), concat(file)).value("backbone", OrderedJson());
  if (name.is_null()) return std::nullopt;
  if (!name.is_string()) fail(ErrorKind::damaged, file, " must give a string under \"backbone\".");
  return name.get<std::string>().empty() ? std::nullopt : std::optional<std::string>(name.get<std::string>());
}

void save_in_llopa_folder(const fs::path& file, PtValue::Dict content, const std::string& backbone,
                          const WriteOptions& options) {
  const auto folder = file.parent_path();
  if (folder.empty()) fail(ErrorKind::usage, "The output path is empty.");
  require_folder_name(folder);
  require_utf8(backbone, "The backbone's name");
  if (needs_backbone(folder, backbone, options)) check_target(folder / kBackboneFile, options);
  save_pt(std::move(content), file, options);
  write_backbone(folder, backbone, options);
}

std::optional<PtValue> open_in_llopa_folder(const fs::path& file) {
  if (is_missing(file)) return std::nullopt;
  auto content = open_pt(file);
  (void)content.as<PtValue::Dict>(concat("The content of ", file));
  return content;
}

LazyTensor float_tensor(const PtValue& value, std::size_t rank, const std::string& what) {
  const auto& tensor = value.as<LazyTensor>(what);
  if (tensor.shape().size() != rank || tensor.numel() == 0 || !is_plain_float(tensor.dtype())) {
    fail(ErrorKind::damaged, what, " is ", dtype_name(tensor.dtype()), " ", shape_text(tensor.shape()),
         ", not a floating-point ", rank == 1 ? "vector" : "matrix", " with values in it.");
  }
  return tensor;
}

LazyTensor finite_as(const LazyTensor& tensor, DType dtype, const std::string& what) {
  return LazyTensor::from_rows(dtype, tensor.shape(),
                               [source = tensor.row_source(), dtype, what](std::int64_t begin, std::int64_t count) {
                                 auto rows = source.read(begin, count).to(scalar_type_of(dtype));
                                 const auto bad = rows.isfinite().all(1).logical_not().nonzero();
                                 if (bad.numel() > 0)
                                   fail(ErrorKind::damaged, what, ": row ", begin + bad[0].item<std::int64_t>(),
                                        " holds NaN, infinity or a value too large for ", dtype_name(dtype), ".");
                                 return rows;
                               });
}

}  // namespace tokengraft
