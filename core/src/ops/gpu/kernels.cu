// The GPU's kernels. NVRTC compiles this text at run time, with BF16 defined as 0 or 1, so it includes nothing.
// A thread takes 8 neighbouring elements at a time and computes in f32. Unless a kernel says otherwise, the threads
// that share a threadIdx.y share a row, and a row's start and width are multiples of 8.

#ifndef KERNEL  // tests/emulated_gpu has its own.
#define KERNEL extern "C" __global__
#endif

using Index = long long;

#if BF16
using Element = unsigned short;
__device__ float widen(Element x) { return __uint_as_float(static_cast<unsigned>(x) << 16); }
__device__ Element narrow(float x) {
  const unsigned bits = __float_as_uint(x);
  return isnan(x) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // To the nearest, and then to the even.
}
#else
using Element = float;
__device__ float widen(Element x) { return x; }
__device__ Element narrow(float x) { return x; }
#endif

constexpr int kPacket = 8;
#define EACH(k) _Pragma("unroll") for (int k = 0; k < kPacket; ++k)
#define EACH_PACKET(i, width) for (int i = threadIdx.x * kPacket; i < (width); i += blockDim.x * kPacket)

template <class Value>
struct alignas(16) Packet {
  Value values[kPacket];
  __device__ Value& operator[](int k) { return values[k]; }
};
using Floats = Packet<float>;

__device__ Floats load(const Element* from) {
  auto stored = *reinterpret_cast<const Packet<Element>*>(from);
  Floats result;
  EACH(k) result[k] = widen(stored[k]);
  return result;
}

__device__ void store(Element* to, Floats values) {
  Packet<Element> stored;
  EACH(k) stored[k] = narrow(values[k]);
  *reinterpret_cast<Packet<Element>*>(to) = stored;
}

/// [tokens, heads, width], with a row for each head of each token.
struct Rows {
  Element* data;
  Index token_stride;
  Index head_stride;
  int count;
  int heads;
  int width;

  /// Threads past the last row repeat it, so that whole warps take part in sums.
  __device__ int index() const { return min(static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y), count - 1); }
  __device__ Element* mine() const { return data + index() / heads * token_stride + index() % heads * head_stride; }
};

/// Over `lanes` neighbouring threads: a power of two, up to a warp.
__device__ float sum_over(int lanes, float x) {
  for (int step = lanes / 2; step > 0; step /= 2) x += __shfl_xor_sync(~0U, x, step);
  return x;
}

__device__ Floats weighted(Floats x, const float* weight, int i) {
  if (weight == nullptr) return x;
  auto factors = *reinterpret_cast<const Floats*>(weight + i);
  EACH(k) x[k] *= factors[k];
  return x;
}

KERNEL void rms_norm(Rows out, Rows input, const float* weight, float epsilon) {
  const Element* from = input.mine();
  Element* to = out.mine();
  float squares = 0;
  EACH_PACKET(i, out.width) {
    auto x = load(from + i);
    EACH(k) squares += x[k] * x[k];
  }
  const float scale = rsqrtf(sum_over(blockDim.x, squares) / out.width + epsilon);
  EACH_PACKET(i, out.width) {
    auto x = load(from + i);
    EACH(k) x[k] *= scale;
    store(to + i, weighted(x, weight, i));
  }
}

/// With g = gradient * weight and s = 1 / rms(x): s (g - x s^2 mean(g x)).
KERNEL void rms_norm_gradient(Rows out, Rows input, Rows gradient, const float* weight, float epsilon) {
  const Element* from = input.mine();
  const Element* slopes = gradient.mine();
  Element* to = out.mine();
  float squares = 0;
  float products = 0;
  EACH_PACKET(i, out.width) {
    auto x = load(from + i);
    auto g = weighted(load(slopes + i), weight, i);
    EACH(k) squares += x[k] * x[k];
    EACH(k) products += g[k] * x[k];
  }
  const float scale = rsqrtf(sum_over(blockDim.x, squares) / out.width + epsilon);
  const float along = sum_over(blockDim.x, products) * scale * scale / out.width;
  EACH_PACKET(i, out.width) {
    auto x = load(from + i);
    auto g = weighted(load(slopes + i), weight, i);
    EACH(k) g[k] = (g[k] - x[k] * along) * scale;
    store(to + i, g);
  }
}

/// Turns coordinates i and i + half by the token's angle for i, times `sign`, and copies the rest.
KERNEL void rotate_halves(Rows out, Rows input, const Element* cosines, const Element* sines, int half, float sign) {
  const Element* from = input.mine();
  Element* to = out.mine();
  const Index angles = static_cast<Index>(out.index() / out.heads) * half;
  EACH_PACKET(i, half) {
    auto first = load(from + i);
    auto second = load(from + half + i);
    auto cos = load(cosines + angles + i);
    auto sin = load(sines + angles + i);
    EACH(k) {
      const float turned = first[k] * cos[k] - second[k] * sin[k] * sign;
      second[k] = second[k] * cos[k] + first[k] * sin[k] * sign;
      first[k] = turned;
    }
    store(to + i, first);
    store(to + half + i, second);
  }
  const int rest = 2 * half;
  EACH_PACKET(i, out.width - rest) store(to + rest + i, load(from + rest + i));
}

__device__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

KERNEL void swiglu(Rows out, Rows input) {
  const Element* from = input.mine();
  Element* to = out.mine();
  EACH_PACKET(i, out.width) {
    auto gate = load(from + i);
    auto up = load(from + out.width + i);
    EACH(k) up[k] *= gate[k] * sigmoid(gate[k]);
    store(to + i, up);
  }
}

/// With s = sigmoid(gate), the slope of silu is s (1 + gate (1 - s)).
KERNEL void swiglu_gradient(Rows out, Rows input, Rows gradient) {
  const Element* from = input.mine();
  const Element* slopes = gradient.mine();
  Element* to = out.mine();
  EACH_PACKET(i, gradient.width) {
    auto gate = load(from + i);
    auto up = load(from + gradient.width + i);
    auto g = load(slopes + i);
    EACH(k) {
      const float s = sigmoid(gate[k]);
      up[k] *= g[k] * s * (1 + gate[k] * (1 - s));
      gate[k] *= g[k] * s;
    }
    store(to + i, up);
    store(to + gradient.width + i, gate);
  }
}

/// A quantised matrix, in the layout of block_matrix.h, to its values.
KERNEL void widen_blocks(Rows out, const unsigned* codes, const unsigned short* scales, int bits) {
  const Index blocks = (out.width + 31) / 32;
  const Index panel = out.index() / 16;
  const int lane = out.index() % 16;
  Element* to = out.mine();
  EACH_PACKET(i, out.width) {
    const unsigned* words = codes + (panel * blocks * bits + i * bits / 32) * 16 + lane;
    const unsigned long long packed = words[0] | (bits == 8 ? static_cast<unsigned long long>(words[16]) << 32 : 0);
    const float scale = __uint_as_float(static_cast<unsigned>(scales[(panel * blocks + i / 32) * 16 + lane]) << 16);
    Floats values;
    EACH(k) values[k] = (static_cast<int>(packed >> k * bits & ((1 << bits) - 1)) - (1 << (bits - 1))) * scale;
    store(to + i, values);
  }
}

/// The sum of the exponentials of some numbers is `sum` times that of `top`.
struct ExponentialSum {
  float top = -3e38F;
  float sum = 0;

  __device__ void raise(float other) {
    other = fmaxf(top, other);
    sum *= __expf(top - other);
    top = other;
  }

  __device__ void gather_warp() {
    float highest = top;
    for (int step = 16; step > 0; step /= 2) highest = fmaxf(highest, __shfl_xor_sync(~0U, highest, step));
    raise(highest);
    sum = sum_over(32, sum);
  }
};

/// A block of 32 warps takes a row, which may start and end anywhere. With `differentiate`, it writes the loss's
/// gradient over the logits.
KERNEL void __launch_bounds__(1024) softmax_loss(Rows logits, const Index* targets, float* losses, int differentiate) {
  Element* row = logits.mine();
  const int target = targets[blockIdx.x];
  const float wanted = widen(row[target]);
  const int lead = reinterpret_cast<Index>(row) % 16 / sizeof(Element);
  const auto inside = [&](int i, int count) { return i >= 0 && i + count <= logits.width; };
  const auto read = [&](int i) {
    if (inside(i, kPacket)) return load(row + i);
    Floats x;
    EACH(k) x[k] = inside(i + k, 1) ? widen(row[i + k]) : __uint_as_float(0xff800000);  // Minus infinity.
    return x;
  };

  ExponentialSum total;
  EACH_PACKET(place, lead + logits.width) {
    auto x = read(place - lead);
    float highest = x[0];
    EACH(k) highest = fmaxf(highest, x[k]);
    total.raise(highest);
    EACH(k) total.sum += __expf(x[k] - total.top);
  }
  __shared__ float tops[32], sums[32];
  total.gather_warp();
  if (threadIdx.x % 32 == 0) tops[threadIdx.x / 32] = total.top, sums[threadIdx.x / 32] = total.sum;
  __syncthreads();
  total.top = tops[threadIdx.x % 32], total.sum = sums[threadIdx.x % 32];
  total.gather_warp();
  if (threadIdx.x == 0) losses[blockIdx.x] = total.top - wanted + logf(total.sum);
  if (!differentiate) return;

  const float share = 1 / total.sum;
  EACH_PACKET(place, lead + logits.width) {
    const int i = place - lead;
    auto x = read(i);
    EACH(k) x[k] = __expf(x[k] - total.top) * share - (i + k == target);
    if (inside(i, kPacket)) {
      store(row + i, x);
    } else {
      EACH(k) if (inside(i + k, 1)) row[i + k] = narrow(x[k]);
    }
  }
}
