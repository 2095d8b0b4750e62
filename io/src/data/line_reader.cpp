#include "tokengraft/core/error.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/io/text_input.h"

namespace tokengraft {

std::optional<Document> LineReader::next() {
  while (start_ >= end_) {
    auto piece = documents_.next();
    if (!piece || piece->form != DocumentForm::plain_text) return piece;
    if (!std::exchange(in_file_, !piece->last)) {
      start_ = held_.size();
      line_ = 0;
    }
    held_.erase(0, std::exchange(start_, 0)).append(piece->text).append(piece->last ? "\n" : "");
    if (held_.size() > kMaxRecordBytes)
      fail(ErrorKind::limit, place(line_ + 1), " is longer than the limit of ", kMaxRecordBytes >> 20,
           " MiB for a line.");
    const auto whole = std::string_view(held_).substr(0, held_.rfind('\n') + 1);
    end_ = whole.find_last_not_of(" \t\n") + 1;
  }
  const auto size = held_.find('\n', start_) - start_;
  Document line{.form = DocumentForm::text, .line = ++line_, .text = held_.substr(start_, size), .is_line = true};
  start_ += size + 1;
  return line;
}

}  // namespace tokengraft
