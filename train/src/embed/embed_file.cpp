#include <cerrno>
#include <cstring>
#include <fstream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/matrix_file.h"
#include "tokengraft/train/embedder.h"

namespace tokengraft {
namespace {

/// Texts are read until they have this many bytes, or are this many.
constexpr std::size_t kLotBytes = std::size_t{64} << 10;
constexpr std::size_t kLotTexts = 2048;

class Lots {
 public:
  explicit Lots(const DataFiles& data) : reader(data, "text") {}

  /// Empty at the end.
  std::vector<std::string> next() {
    std::vector<std::string> texts;
    for (std::size_t bytes = 0; !ended_ && bytes < kLotBytes && texts.size() < kLotTexts;) {
      auto document = reader.next();
      ended_ = !document;
      if (ended_) break;
      if (document->form != DocumentForm::text)
        fail(ErrorKind::usage, reader.place(document->line),
             R"( is no {"text"} record. Name what to embed, as in `columns` text=KEY.)");
      if (document->is_line && document->text.find_first_not_of(" \t") == std::string::npos && blanks++ == 0)
        first_blank = reader.place(document->line);
      bytes += texts.emplace_back(std::move(document->text)).size();
    }
    return texts;
  }

  LineReader reader;
  std::int64_t blanks = 0;
  std::string first_blank;

 private:
  bool ended_ = false;
};

}  // namespace

EmbeddedFile embed_to_file(const Embedder& embedder, const DataFiles& data, const std::filesystem::path& target,
                           const WriteOptions& options, const std::function<void(double)>& on_progress,
                           const VectorQuantizer& quantizer) {
  const auto ending = lower_case(target.extension().string());
  if (ending != ".npy" && ending != ".safetensors")
    fail(ErrorKind::usage, "The output's name must end in .npy or .safetensors, but it is ", in_quotes(target.string()),
         ".");
  auto sources = embedder.sources();
  sources.insert(sources.end(), data.paths.begin(), data.paths.end());
  sources.insert(sources.end(), quantizer.sources().begin(), quantizer.sources().end());
  StagedOutput output(target, options, sources);
  // Either header holds the count, so the rows wait in a file of their own.
  const auto waiting = std::filesystem::path(output.path()) += ".rows";
  std::ofstream rows(waiting, std::ios::binary);
  auto every_record = data;
  every_record.are_prompts = true;
  Lots lots(every_record);
  EmbeddedFile done;
  LazyTensor last;
  for (auto texts = lots.next(); !texts.empty(); texts = lots.next()) {
    const auto [vectors, truncated, tokens, unknown] = embedder.embed(texts);
    last = LazyTensor(quantizer.quantized(vectors));
    if (!(rows << last.bytes().text() << std::flush))
      fail(ErrorKind::io, "Cannot write ", target, ": ", std::strerror(errno), ".");
    done = {done.count + std::ssize(texts), done.truncated + truncated, done.tokens + tokens, done.unknown + unknown,
            done.clipped + quantizer.clipped(vectors)};
    if (on_progress) on_progress(lots.reader.progress());
  }
  if (done.count == 0) fail(ErrorKind::usage, data.source_name(0), " holds no text.");
  const LazyTensor matrix(last.dtype(), {done.count, last.shape()[1]}, Bytes::of_file(waiting));
  write_files({{output.path(), ending == ".npy" ? npy_bytes(matrix) : safetensors_bytes({{{"embeddings", matrix}}})}},
              options);
  std::filesystem::remove(waiting);
  output.commit();
  if (lots.blanks > 0)
    warn(concat(lots.blanks, " blank lines have vectors too, so that row i is line i. The first is ", lots.first_blank,
                "."));
  return done;
}

}  // namespace tokengraft
