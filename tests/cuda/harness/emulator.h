// What CUDA C expects of its compiler, for g++. scheduler.cc runs the threads.
#include <math.h>
#include <stddef.h>

struct Index { unsigned x, y, z; };
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern char* emulator_dynamic_shared;
void emulator_barrier(int line);
unsigned long long emulator_exchange(unsigned mask, unsigned long long bits, int source_lane);
int emulator_lane();

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __syncthreads() emulator_barrier(__LINE__)

// Blocks run one after another, so shared memory can be static. Its declarations are rewritten to
// call this, which fills it with NaN when a block first comes by.
void emulator_poison(void* shared, size_t size, unsigned long long* last_block);

template <class To, class From>
To same_bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof from < sizeof to ? sizeof from : sizeof to);
  return to;
}

inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline int __float_as_int(float value) { return same_bits<int>(value); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline double rsqrt(double value) { return 1 / sqrt(value); }
#define __expf expf
#define __logf logf
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T __ldg(const T* address) { return *address; }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  return same_bits<T>(emulator_exchange(mask, same_bits<unsigned long long>(value), lane & 31));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, emulator_lane() ^ distance);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  int lane = emulator_lane();
  return __shfl_sync(mask, value, lane + distance < 32 ? lane + distance : lane);
}

inline void __threadfence() {}
inline void __syncwarp(unsigned mask = ~0u) { __shfl_sync(mask, 0, 0); }

// Threads switch only at barriers and shuffles, so any update is atomic.
template <class T>
T add_in_place(T* address, T value) {
  T before = *address;
  *address += value;
  return before;
}

inline float atomicAdd(float* address, float value) { return add_in_place(address, value); }
inline double atomicAdd(double* address, double value) { return add_in_place(address, value); }
inline int atomicAdd(int* address, int value) { return add_in_place(address, value); }
inline unsigned atomicAdd(unsigned* address, unsigned value) { return add_in_place(address, value); }
inline unsigned long long atomicAdd(unsigned long long* address, unsigned long long value) {
  return add_in_place(address, value);
}
inline void atomicMax(long long* address, long long value) { *address = max(*address, value); }

// Reads each argument as the type that the kernel declares, as CUDA does.
template <size_t... I> struct Positions {};

template <class... Parameters, size_t... I>
void call_kernel(void (*kernel)(Parameters...), void** arguments, Positions<I...>) {
  kernel(*(Parameters*)arguments[I]...);
}

template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...), void** arguments) {
  call_kernel(kernel, arguments, Positions<__integer_pack(sizeof...(Parameters))...>{});
}

#define EXPORT(kernel) extern "C" void call_##kernel(void** arguments) { call_kernel(kernel, arguments); }
