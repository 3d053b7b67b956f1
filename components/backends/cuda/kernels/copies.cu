// Moving and summing rows. A copy may convert, so these kernels learn their arrays' types when they run.
#include "sweep.cuh"
#include "energy.cuh"

INLINE Pack<float> load_any(const void* array, int is_bf16, long long position) {
  if (!is_bf16) return load((const float*)array + position);
  Pack<bf16> narrow = load((const bf16*)array + position);
  Pack<float> wide;
  EACH(k) wide.set(k, narrow[k]);
  return wide;
}

INLINE void store_any(void* array, int is_bf16, long long position, Pack<float> wide) {
  if (!is_bf16) return store((float*)array + position, wide);
  Pack<bf16> narrow;
  EACH(k) narrow.set(k, wide[k]);
  store((bf16*)array + position, narrow);
}

// Each row becomes `column`, whose values are `step` apart, or else is filled with `value`.
extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) set_rows(
    int times, int batch, int dim, int groups, void* target, int target_bf16, int pitch,
    const void* column, int column_bf16, int step, float value) {
  Sweep sweep(times, batch, dim, groups);
  if (!sweep.inside) return;
  Pack<float> row;
  EACH(k) {
    long long position = (long long)(sweep.column + k) * step;
    if (column) value = column_bf16 ? widen(((const bf16*)column)[position]) : ((const float*)column)[position];
    row.set(k, value);
  }
  for (int time = sweep.first_time; time < times; time += groups)
    store_any(target, target_bf16, sweep.at(time, pitch), row);
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) scaled_copy(
    int times, int batch, int dim, int groups, void* target, int target_bf16, int target_pitch,
    const void* source, int source_bf16, int source_pitch, float scale, int accumulate) {
  Sweep sweep(times, batch, dim, groups);
  sweep.run<4>(
      [&](int time) { return load_any(source, source_bf16, sweep.at(time, source_pitch)); },
      [&](int time, Pack<float> values) {
        Pack<float> sum = {};
        if (accumulate) sum = load_any(target, target_bf16, sweep.at(time, target_pitch));
        EACH(k) sum.values[k] += scale * values[k];
        store_any(target, target_bf16, sweep.at(time, target_pitch), sum);
      });
}

// `times` counts the entries of `targets`.
extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) copy_times(
    int times, int batch, int dim, int groups, void* target, int target_bf16, int target_pitch,
    const void* source, int source_bf16, int source_pitch,
    const int* targets, const int* starts, const int* sources, float scale, int accumulate) {
  Sweep sweep(times, batch, dim, groups);
  for (int entry = sweep.first_time; sweep.inside && entry < times; entry += groups) {
    long long position = sweep.at(targets[entry], target_pitch);
    Pack<float> sum = {};
    if (accumulate) sum = load_any(target, target_bf16, position);
    for (int term = starts[entry]; term < starts[entry + 1]; term++) {
      Pack<float> values = load_any(source, source_bf16, sweep.at(sources[term], source_pitch));
      EACH(k) sum.values[k] += scale * values[k];
    }
    store_any(target, target_bf16, position, sum);
  }
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) apply_mask(
    int times, int batch, int dim, int groups, act_t* target, const act_t* source, const float* mask) {
  Sweep sweep(times, batch, dim, groups);
  if (!sweep.inside) return;
  Pack<float> factors = load(mask + sweep.at(0));
  sweep.run<4>(
      [&](int time) { return load(source + sweep.at(time)); },
      [&](int time, Pack<act_t> values) {
        EACH(k) values.set(k, values[k] * factors[k]);
        store(target + sweep.at(time), values);
      });
}

extern "C" __global__ void dropout_mask(
    float* mask, int size, const double* controls, unsigned salt, double proportion, int continuous) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= size) return;
  double p = controls[CONTROL_DROPOUT] < 0 ? proportion : controls[CONTROL_DROPOUT];
  unsigned stream = mix_bits(mix_bits((unsigned)controls[CONTROL_SEED]) + salt);
  float draw = (mix_bits(mix_bits(index) ^ stream) >> 8) / 16777216.f;
  mask[index] = continuous ? 1 + 2 * p * (2 * draw - 1) : (draw >= p) / (1 - p);
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) column_partials(
    int times, int batch, int dim, int groups, const act_t* source, int pitch, float* partial) {
  Sweep sweep(times, batch, dim, groups);
  float sums[1][PACK] = {};
  sweep.run<4>(
      [&](int time) { return load(source + sweep.at(time, pitch)); },
      [&](int, Pack<act_t> values) { EACH(k) sums[0][k] += values[k]; });
  sweep.write_partial(partial, sums);
}

extern "C" __global__ void column_totals(const float* partial, int slabs, int dim, float* target, int step) {
  double totals[1];
  int column = total_partials(partial, slabs, dim, totals);
  if (column >= 0) target[(long long)column * step] = totals[0];
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) sum_squares(
    int times, int batch, int dim, int groups, const act_t* source,
    const float* weights, double* partial, unsigned* arrivals, double* total, double start, int keep, int tf32) {
  Energy energy = {weights, partial, arrivals, total, start, keep, tf32};
  Sweep sweep(times, batch, dim, groups);
  sweep.run<4>(
      [&](int time) { return load(source + sweep.at(time)); },
      [&](int time, Pack<act_t> values) { energy.add(time, values); });
  energy.finish();
}

// One block a total: totals[i] becomes `start`, or itself, plus the sum of row i of `partial`.
extern "C" __global__ void add_partials(const double* partial, int count, double* totals, double start, int keep) {
  double sum = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += partial[(long long)blockIdx.x * count + i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) totals[blockIdx.x] = (keep ? totals[blockIdx.x] : start) + sum;
}
