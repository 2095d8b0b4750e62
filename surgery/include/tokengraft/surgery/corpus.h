#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/io/documents.h"

namespace tokengraft {

/// A stretch of a document.
struct Passage {
  std::string_view text;
  bool continues = false;  ///< It is not the start of its document.
};

/// Text for an edit to learn from.
struct Corpus {
  std::vector<std::filesystem::path> files;  ///< Plain text or records, as DocumentReader reads them.
  std::vector<std::string> texts;            ///< Documents in memory.
  Columns columns;
  std::set<std::string, std::less<>> left_out;  ///< Lines that are passed over wherever they stand.
  bool must_have_columns = true;                ///< As in DataFiles.
  GivenNotes notes = std::make_shared<std::set<std::string>>();

  /// Streams all the text, that of prompts and messages included. A long document is cut before a space between two
  /// words, else after a line's end. Throws if there is no text.
  void for_each_passage(const std::function<void(const Passage&)>& visit) const;

  /// The same text, for reading more than once: if any file is a pipe, all of it is brought into memory.
  [[nodiscard]] Corpus rereadable() const;
};

}  // namespace tokengraft
