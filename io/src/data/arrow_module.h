#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace tokengraft {

// Arrow brings over a hundred shared libraries with it, so it lies in a module that is loaded when a file needs it.
// This is all that the two sides share. The module throws std::runtime_error, or std::length_error past a limit.

class ArrowRows {
 public:
  virtual ~ArrowRows() = default;
  [[nodiscard]] virtual const std::vector<std::string>& column_names() const = 0;
  /// Overwrites `json` with an object of the wanted columns. Returns false at the end.
  virtual bool next(std::string& json) = 0;
  [[nodiscard]] virtual double progress() const = 0;
};

struct ArrowRequest {
  std::string path;
  bool is_parquet = false;
  std::function<bool(const std::string& column)> wants;
  std::size_t most_row_bytes = 0;
};

extern "C" ArrowRows* tokengraft_open_arrow(const ArrowRequest& request);

}  // namespace tokengraft
