#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace tokengraft::cli {

/// Reads "1,2,3". Spaces and the brackets of a printed list may stand around the ids. A blank text has none.
std::vector<std::int64_t> parse_ids(const std::string& list, const char* what = "a token id");

/// Reads "100-199,200-299,7" as the first and the last id of each range.
std::vector<std::pair<std::int64_t, std::int64_t>> parse_cycle(const std::string& list);

/// The value of --rows.
struct RowList {
  std::vector<std::int64_t> ids;
  bool recorded = false;  ///< "new"
  bool all = false;
  bool none = false;
};

/// Reads "new,2,10-19", in any letter case. A range has both its ends.
RowList parse_rows(const std::string& list);

/// Reads "q_proj,v_proj", with commas or spaces.
std::vector<std::string> parse_names(std::string list);

/// Reads "3,1" or "0.75, 0.25".
std::vector<double> parse_shares(const std::string& list);

}  // namespace tokengraft::cli
