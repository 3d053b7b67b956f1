// Between a narrow array and its taps side by side. `positions` is (taps, times), and -1 stands for zeros.
#include "sweep.cuh"
#include "energy.cuh"

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) splice(
    int times, int batch, int dim, int groups, act_t* __restrict__ target, const act_t* __restrict__ source,
    int narrow, const int* __restrict__ positions, int taps, int interleaved, int ones) {
  Sweep sweep(times, batch, dim, groups);
  int tap[PACK], column[PACK];
  EACH(k) {
    int spliced = sweep.column + k;
    tap[k] = spliced >= taps * narrow ? -1 : interleaved ? spliced % taps : spliced / narrow;
    column[k] = interleaved ? spliced / taps : spliced % narrow;
  }
  sweep.run<4>(
      [&](int time) {
        Pack<act_t> values;
        EACH(k) {
          int position = tap[k] < 0 ? -1 : positions[tap[k] * times + time];
          if (position < 0) values.set(k, ones && sweep.column + k == taps * narrow);
          else values.values[k] = source[((long long)position * batch + sweep.sequence) * narrow + column[k]];
        }
        return values;
      },
      [&](int time, Pack<act_t> values) { store(target + sweep.at(time), values); });
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) unsplice(
    int times, int batch, int dim, int groups, act_t* __restrict__ target, const act_t* __restrict__ source,
    int pitch, const int* __restrict__ positions, int taps, int interleaved, int accumulate,
    const float* weights, double* partial, unsigned* arrivals, double* total, double start, int keep, int tf32) {
  Energy energy = {weights, partial, arrivals, total, start, keep, tf32};
  Sweep sweep(times, batch, dim, groups);
  int tap_step = interleaved ? 1 : dim, column_step = interleaved ? taps : 1;
  sweep.run<2>(
      [&](int time) {
        Pack<float> sums = {};
#pragma unroll 2
        for (int tap = 0; tap < taps; tap++) {
          int position = positions[tap * times + time];
          if (position < 0) continue;
          const act_t* row = source + ((long long)position * batch + sweep.sequence) * pitch + tap * tap_step;
          EACH(k) sums.values[k] += widen(row[(sweep.column + k) * column_step]);
        }
        return sums;
      },
      [&](int time, Pack<float> sums) {
        Pack<act_t> values = {};
        if (accumulate) values = load(target + sweep.at(time));
        EACH(k) values.set(k, values[k] + sums[k]);
        store(target + sweep.at(time), values);
        energy.add(time, values);
      });
  energy.finish();
}
