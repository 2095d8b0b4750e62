#include <set>
#include <string_view>

#include "tokengraft/core/error.h"

#include "formats/pt/pickle.h"

namespace tokengraft {

void require_data_builder(std::string_view function, const std::string& what) {
  // clang-format off
  static const std::set<std::string_view> kBuilders = {
      "_codecs.encode", "builtins.bytearray", "builtins.bytes", "builtins.complex", "builtins.frozenset",
      "builtins.range", "builtins.set", "builtins.slice", "builtins.xrange",
      "collections.Counter", "collections.OrderedDict", "collections.defaultdict", "collections.deque",
      "copy_reg._reconstructor", "copyreg._reconstructor", "types.SimpleNamespace",
      "datetime.date", "datetime.datetime", "datetime.time", "datetime.timedelta", "datetime.timezone",
      "decimal.Decimal", "fractions.Fraction",
      "numpy.dtype", "numpy.core.multiarray._reconstruct", "numpy.core.multiarray.scalar",
      "numpy.core.numeric._frombuffer", "numpy._core.multiarray._reconstruct", "numpy._core.multiarray.scalar",
      "numpy._core.numeric._frombuffer",
      "pathlib.PosixPath", "pathlib.PurePosixPath", "pathlib.PureWindowsPath", "pathlib.WindowsPath",
      "pathlib._local.PosixPath", "pathlib._local.WindowsPath",
      "torch.Size", "torch.device", "torch.nn.parameter.Parameter", "torch.serialization._get_layout",
      "torch._tensor._rebuild_from_type_v2", "torch._utils._rebuild_parameter",
      "torch._utils._rebuild_parameter_with_state", "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2",
      "torch._utils._rebuild_tensor_v3"};
  // clang-format on
  if (kBuilders.contains(function)) return;
  if (function.starts_with("torch._utils._rebuild_")) {
    fail(ErrorKind::unsupported, what, " holds a tensor that needs ", in_quotes(function),
         ". Only dense, unquantised tensors with data are read: convert it to one in PyTorch and save again.");
  }
  fail(ErrorKind::unsupported, what, " asks to call ", in_quotes(function),
       ", so it is refused; nothing in it was run. If you trust the file, load it in PyTorch and save only its "
       "tensors and plain values.");
}

}  // namespace tokengraft
