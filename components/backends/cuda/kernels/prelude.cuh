// Put in front of every source. It needs no header, so NVRTC alone can compile it.
// BF16 says how activations are stored, and PACK how many neighbouring columns a thread takes at once.

typedef unsigned short bf16;
#if BF16
typedef bf16 act_t;
#else
typedef float act_t;
#endif

#define INLINE __device__ __forceinline__
#define FULL_WARP 0xffffffffu
#define MINUS_INFINITY __uint_as_float(0xff800000u)

INLINE float widen(float value) { return value; }
INLINE float widen(bf16 value) { return __uint_as_float((unsigned)value << 16); }

// To nearest, with ties to even.
INLINE float drop_bits(float value, int count) {
  if (value != value) return __uint_as_float(0x7fc00000u);
  unsigned bits = __float_as_uint(value);
  bits += (1u << (count - 1)) - 1 + (bits >> count & 1);
  return __uint_as_float(bits >> count << count);
}

INLINE void put(float& target, float value) { target = value; }
INLINE void put(bf16& target, float value) { target = __float_as_uint(drop_bits(value, 16)) >> 16; }

INLINE bool is_finite(double value) { return fabs(value) <= 1.7976931348623157e308; }

// MurmurHash3's finaliser.
INLINE unsigned mix_bits(unsigned bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

// Neighbouring values that move in one instruction.
template <class T>
struct alignas(PACK * sizeof(T)) Pack {
  T values[PACK];
  INLINE float operator[](int k) const { return widen(values[k]); }
  INLINE void set(int k, float value) { put(values[k], value); }
};

template <class T>
INLINE Pack<T> load(const T* address) { return *(const Pack<T>*)address; }

template <class T>
INLINE void store(T* address, Pack<T> pack) { *(Pack<T>*)address = pack; }

#define EACH(k) _Pragma("unroll") for (int k = 0; k < PACK; k++)

// Reductions give every thread the same result, in an order that never varies.
// All threads must take part, and a block must be made of whole warps.
template <class T, class Combine>
INLINE T warp_reduce(T value, Combine combine) {
  for (int distance = 16; distance; distance >>= 1)
    value = combine(value, __shfl_xor_sync(FULL_WARP, value, distance));
  return value;
}

template <class T, class Combine>
INLINE T block_reduce(T value, Combine combine) {
  __shared__ T by_warp[32];
  int thread = threadIdx.y * blockDim.x + threadIdx.x, warps = blockDim.x * blockDim.y / 32;
  value = warp_reduce(value, combine);
  if (thread % 32 == 0) by_warp[thread / 32] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < warps; warp++) value = combine(value, by_warp[warp]);
  __syncthreads();  // the next reduction overwrites by_warp
  return value;
}

template <class T>
INLINE T warp_sum(T value) { return warp_reduce(value, [](T a, T b) { return a + b; }); }

template <class T>
INLINE T block_sum(T value) { return block_reduce(value, [](T a, T b) { return a + b; }); }

template <class T>
INLINE T block_max(T value) { return block_reduce(value, [](T a, T b) { return a > b ? a : b; }); }
