#include "tokengraft/io/output_name.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

constexpr std::array kFormatEndings = {
    // Models
    ".safetensors", ".gguf", ".ggml", ".llamafile", ".pt", ".pth", ".bin", ".ckpt", ".pt2", ".pte", ".torchscript",
    ".onnx", ".ort", ".engine", ".trt", ".tflite", ".litertlm", ".pb", ".h5", ".hdf5", ".keras", ".msgpack", ".mlmodel",
    ".mlpackage", ".nemo",
    // Arrays and tables
    ".npy", ".npz", ".pkl", ".pickle", ".joblib", ".mat", ".vec", ".faiss", ".parquet", ".arrow", ".feather", ".csv",
    ".tsv", ".xlsx", ".sqlite",
    // Texts and pictures
    ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".xml", ".txt", ".md", ".html", ".htm", ".pdf", ".png", ".svg",
    // Archives
    ".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z"};

std::string ending_of(const std::filesystem::path& name) { return lower_case(name.extension().string()); }

}  // namespace

std::optional<std::string> flat_format(const std::filesystem::path& name) {
  const auto ending = ending_of(name);
  if (ending == ".pt" || ending == ".pth" || ending == ".bin") return "pt";
  return ending == ".safetensors" || ending == ".gguf" ? std::optional(ending.substr(1)) : std::nullopt;
}

bool promises_format(const std::filesystem::path& name) {
  return std::ranges::count(kFormatEndings, ending_of(name)) > 0;
}

void require_folder_name(const std::filesystem::path& folder) {
  std::error_code unreadable;  // Writing there reports it.
  if (!promises_format(folder) || std::filesystem::is_directory(folder, unreadable)) return;
  fail(ErrorKind::usage, "The output is a folder, but ", folder, " is named like a ", ending_of(folder),
       " file. Name a folder",
       flat_format(folder) ? "; 'tokengraft convert' makes such a file of a model's folder."
                           : ": that format is not written here.");
}

void require_file_name(const std::filesystem::path& file, std::initializer_list<std::string_view> endings) {
  const auto ending = ending_of(file);
  if (!promises_format(file) || std::ranges::count(endings, ending) > 0) return;
  fail(ErrorKind::usage, "The output is a ", *endings.begin(), " file, but ", file, " is named like a ", ending,
       " file. End its name in ", *endings.begin(), ".");
}

}  // namespace tokengraft
