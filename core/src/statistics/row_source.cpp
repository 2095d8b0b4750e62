#include "tokengraft/core/row_source.h"

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"

namespace tokengraft {

RowSource RowSource::of(const at::Tensor& table) {
  if (table.dim() != 2) fail(ErrorKind::usage, "A table must be a matrix, but has shape ", table.sizes(), ".");
  return {table.size(0), table.size(1), [values = table.detach()](std::int64_t begin, std::int64_t count) {
            check_interrupt();
            return values.narrow(0, begin, count).cpu();
          }};
}

}  // namespace tokengraft
