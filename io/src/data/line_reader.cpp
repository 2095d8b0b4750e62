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
    const auto old_size = held_.erase(0, std::exchange(start_, 0)).size();
    held_.append(piece->text).append(piece->last ? "\n" : "");
    const auto added = std::string_view(held_).substr(old_size);
    if (old_size + std::min(added.find('\n'), added.size()) > kMaxRecordBytes)
      fail(ErrorKind::limit, place(line_ + 1), " is longer than the limit of ", kMaxRecordBytes >> 20,
           " MiB for a line.");
    const auto whole = added.substr(0, added.rfind('\n') + 1);
    end_ = whole.empty() ? 0 : std::string_view(held_).substr(0, old_size + whole.size()).find_last_not_of(" \t\n") + 1;
  }
  const auto size = held_.find('\n', start_) - start_;
  Document line{.form = DocumentForm::text, .line = ++line_, .text = held_.substr(start_, size), .is_line = true};
  start_ += size + 1;
  return line;
}

}  // namespace tokengraft
