#pragma once

#include <map>
#include <memory>
#include <string>

#include "tokengraft/io/bytes.h"

#include "formats/pt/pickle.h"

namespace tokengraft {

/// The two parts of a `torch.save` file, whichever its layout.
struct PtContainer {
  Pickle pickle;
  std::map<std::string, Bytes> storages;  ///< By key: every one that the pickle refers to.
};

PtContainer open_pt_container(const std::shared_ptr<const InputFile>& file, const std::string& what);

/// Whether a file that starts with `head` is a zip archive or a pickle.
bool starts_like_pt(std::string_view head);

}  // namespace tokengraft
