#include "ops/gpu/gpu_module.h"

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include <ATen/DeviceAccelerator.h>
#include <ATen/Version.h>
#include <dlfcn.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/faster_dtype.h"
#include "tokengraft/core/notice.h"

namespace tokengraft::gpu {
namespace {

constexpr const char* kSource =
#include "kernels.cu.inc"
    ;

using Handle = void*;

/// Opens the library `name` in the folder of the one that holds `neighbour`. Null if it cannot.
void* open_beside(void* neighbour, const std::string& name) {
  Dl_info library{};
  dladdr(neighbour, &library);
  return dlopen(std::filesystem::path(library.dli_fname).replace_filename(name).c_str(), RTLD_LAZY);
}

/// This library of LibTorch's links both NVRTC and the driver, so their functions are found through it.
void* cuda_libraries() {
  static void* const handle = [] {
    void* opened = open_beside(reinterpret_cast<void*>(&at::get_cpu_capability), "libcaffe2_nvrtc.so");
    if (opened == nullptr) fail(ErrorKind::unsupported, dlerror());
    return opened;
  }();
  return handle;
}

/// A function of NVRTC or of the driver. The arguments must have exactly its types.
class CudaFunction {
 public:
  CudaFunction(const char* name) : name_(name), address_(dlsym(cuda_libraries(), name)) {
    if (address_ == nullptr) fail(ErrorKind::unsupported, "CUDA's libraries have no ", name, ".");
  }

  template <class... Arguments>
  [[nodiscard]] int status(Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(address_)(arguments...);
  }

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    if (const int code = status(arguments...)) fail(ErrorKind::unsupported, name_, " failed with code ", code, ".");
  }

 private:
  const char* name_;
  void* address_;
};

/// Autograd's threads may have no context yet, and the caller's may have another device's.
class ContextGuard {
 public:
  explicit ContextGuard(Handle context) {
    static const CudaFunction push("cuCtxPushCurrent_v2");
    push(context);
  }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() {
    Handle popped = nullptr;
    (void)pop_->status(&popped);
  }

 private:
  static const CudaFunction* pop() {
    static const CudaFunction function("cuCtxPopCurrent_v2");
    return &function;
  }

  const CudaFunction* pop_ = pop();
};

std::string output_of(Handle program, const CudaFunction& get_size, const CudaFunction& get) {
  std::size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

/// NVRTC opens its built-in functions by name, and pip's folder is on no search path. Elsewhere it finds them itself.
void load_builtins() {
  int major = 0;
  int minor = 0;
  CudaFunction("nvrtcVersion")(&major, &minor);
  open_beside(dlsym(cuda_libraries(), "nvrtcVersion"), concat("libnvrtc-builtins.so.", major, ".", minor));
}

std::string machine_code(int device, bool bf16) {
  load_builtins();
  constexpr int kCapabilityMajor = 75;
  const auto digit = [&](int attribute) {
    int value = 0;
    CudaFunction("cuDeviceGetAttribute")(&value, attribute, device);
    return value;
  };
  const auto target = concat("-arch=sm_", digit(kCapabilityMajor), digit(kCapabilityMajor + 1));
  const std::array options = {target.c_str(), "-std=c++17", bf16 ? "-DBF16=1" : "-DBF16=0"};
  Handle program = nullptr;
  CudaFunction("nvrtcCreateProgram")(&program, kSource, "kernels.cu", 0, nullptr, nullptr);
  const bool failed =
      CudaFunction("nvrtcCompileProgram").status(program, static_cast<int>(options.size()), options.data()) != 0;
  auto output = failed ? output_of(program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog")
                       : output_of(program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN");
  CudaFunction("nvrtcDestroyProgram")(&program);
  if (failed) fail(ErrorKind::unsupported, output.c_str());
  return output;
}

struct Module {
  Handle context = nullptr;
  Handle kernels = nullptr;
};

std::optional<Module> load_module(int index, bool bf16) {
  try {
    int device = 0;
    Module module;
    CudaFunction("cuDeviceGet")(&device, index);
    CudaFunction("cuDevicePrimaryCtxRetain")(&module.context, device);
    const ContextGuard current(module.context);
    CudaFunction("cuModuleLoadData")(&module.kernels, machine_code(device, bf16).c_str());
    return module;
  } catch (const Error& error) {
    warn(concat("The tuned kernels do not load on this GPU, so slower ones run. The cause: ", error.what()));
    return std::nullopt;
  }
}

const std::optional<Module>& module_for(const at::Tensor& like) {
  static std::mutex mutex;
  static std::map<std::pair<int, bool>, std::optional<Module>> modules;
  const std::pair<int, bool> key(like.get_device(), like.scalar_type() == at::kBFloat16);
  const std::scoped_lock lock(mutex);
  if (!modules.contains(key)) modules[key] = load_module(key.first, key.second);
  return modules[key];
}

}  // namespace

bool has_kernels(const at::Tensor& like) {
  return like.is_cuda() && (like.scalar_type() == at::kFloat || like.scalar_type() == faster_dtype(like.device())) &&
         module_for(like);
}

void launch_with(const at::Tensor& like, const char* kernel, const Grid& grid, void** arguments) {
  static const CudaFunction find("cuModuleGetFunction");
  static const CudaFunction start("cuLaunchKernel");
  if (grid.blocks == 0) return;
  const auto& module = module_for(like).value();
  const Handle stream = at::accelerator::getCurrentStream(like.device().index()).native_handle();
  const ContextGuard current(module.context);
  Handle function = nullptr;
  find(&function, module.kernels, kernel);
  start(function, static_cast<unsigned>(grid.blocks), 1U, 1U, static_cast<unsigned>(grid.width),
        static_cast<unsigned>(grid.height), 1U, /*shared bytes*/ 0U, stream, arguments, nullptr);
}

}  // namespace tokengraft::gpu
