// Activations, and ReLU, batch-norm, dropout and bypass fused. A null pointer leaves its part out.
#include "sweep.cuh"
#include "energy.cuh"

enum { RELU, TANH, SIGMOID };

// Unlike fmaxf, this keeps a NaN, so that the update is dropped.
INLINE float at_least(float value, float floor) { return value < floor ? floor : value; }

INLINE float activate(int kind, float x) {
  return kind == RELU ? at_least(x, 0) : kind == TANH ? tanhf(x) : 0.5f + 0.5f * tanhf(0.5f * x);
}

INLINE float slope(int kind, float y) { return kind == RELU ? y > 0 : kind == TANH ? 1 - y * y : y * (1 - y); }

INLINE void add_statistics(double* statistics, int dim, int column, double values, double slopes) {
  if (is_finite(values)) statistics[column] += values;
  if (is_finite(slopes)) statistics[dim + column] += slopes;
}

// For ReLU, the direction of a unit's repair. For the others, 1 if it is saturated.
INLINE float repair_sign(
    int kind, const double* statistics, int dim, int block_dim, int column, double lower, double upper) {
  if (!statistics) return 0;
  double count = statistics[2 * dim], slopes = 0;
  if (kind != RELU) return statistics[dim + column] < lower * count;
  for (int unit = column % block_dim; unit < dim; unit += block_dim) slopes += statistics[dim + unit];
  slopes /= dim / block_dim;
  return (slopes <= lower * count) - (slopes > upper * count);
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) activation_forward(
    int times, int batch, int dim, int groups, int kind, const act_t* x, act_t* y, float* partial) {
  Sweep sweep(times, batch, dim, groups);
  float sums[2][PACK] = {};
  sweep.run<2>(
      [&](int time) { return load(x + sweep.at(time)); },
      [&](int time, Pack<act_t> values) {
        EACH(k) {
          float value = activate(kind, values[k]);
          sums[0][k] += value, sums[1][k] += slope(kind, value);
          values.set(k, value);
        }
        store(y + sweep.at(time), values);
      });
  if (partial) sweep.write_partial(partial, sums);
}

extern "C" __global__ void activation_totals(
    const float* partial, int slabs, int dim, double count, double* statistics) {
  double totals[2];
  int column = total_partials(partial, slabs, dim, totals);
  if (column >= 0) add_statistics(statistics, dim, column, totals[0], totals[1]);
  if (column == 0) statistics[2 * dim] += count;
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) activation_backward(
    int times, int batch, int dim, int groups, int kind, const act_t* y, const act_t* dy, act_t* dx,
    const double* statistics, int block_dim, double lower, double upper, float repair_scale) {
  struct Fetched { Pack<act_t> y, dy; };
  Sweep sweep(times, batch, dim, groups);
  if (!sweep.inside) return;
  float repair[PACK];
  EACH(k) repair[k] = repair_scale * repair_sign(kind, statistics, dim, block_dim, sweep.column + k, lower, upper);
  sweep.run<2>(
      [&](int time) { return Fetched{load(y + sweep.at(time)), load(dy + sweep.at(time))}; },
      [&](int time, Fetched row) {
        EACH(k) {
          float inward = kind == RELU ? 1 : kind == TANH ? -row.y[k] : 1 - 2 * row.y[k];
          row.dy.set(k, row.dy[k] * slope(kind, row.y[k]) + repair[k] * inward);
        }
        store(dx + sweep.at(time), row.dy);
      });
}

// In the fused kernels, `floor` is 0 with a ReLU and minus infinity without.

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) moment_partials(
    int times, int batch, int dim, int groups, const act_t* x, float floor, float* partial) {
  Sweep sweep(times, batch, dim, groups);
  float sums[3][PACK] = {};
  sweep.run<4>(
      [&](int time) { return load(x + sweep.at(time)); },
      [&](int, Pack<act_t> values) {
        EACH(k) {
          float value = at_least(values[k], floor);
          sums[0][k] += value, sums[1][k] += value * value, sums[2][k] += value > 0;
        }
      });
  sweep.write_partial(partial, sums);
}

// Every column reads the count in `statistics`, so normalize_forward is the one to change it.
extern "C" __global__ void set_moments(
    const float* partial, int slabs, int dim, double count, double* relu_statistics, double* statistics,
    int block_dim, int from_batch, const double* controls, double epsilon, double target_rms, float* moments) {
  double totals[3];
  int column = total_partials(partial, slabs, dim, totals);
  if (column >= 0 && relu_statistics) {
    add_statistics(relu_statistics, dim, column, totals[0], totals[2]);
    if (column == 0) relu_statistics[2 * dim] += count;
  }
  if (block_dim < dim) {
    __syncthreads();  // the totals go through the same shared memory again
    total_partials(partial, slabs, dim, totals, block_dim);
    count *= dim / block_dim;
  }
  if (column < 0 || column >= block_dim) return;
  double seen = statistics[2 * block_dim], *sum = statistics + column, *squares = sum + block_dim;
  double mean = *sum / fmax(seen, 1e-300), square = *squares / fmax(seen, 1e-300) + (seen == 0);
  if (from_batch) {
    bool finite = is_finite(totals[1]);
    double decay = controls[CONTROL_STATISTICS_DECAY];
    *sum = decay * (*sum + (finite ? totals[0] : count * mean));
    *squares = decay * (*squares + (finite ? totals[1] : count * square));
    mean = totals[0] / count, square = totals[1] / count;
  }
  double variance = square - mean * mean, scale = target_rms / sqrt((variance < 0 ? 0 : variance) + epsilon);
  for (; column < dim; column += block_dim) moments[column] = mean, moments[dim + column] = scale;
}

INLINE Pack<float> load_mask(const float* mask, const Sweep& sweep) {
  if (mask) return load(mask + sweep.at(0));
  Pack<float> ones;
  EACH(k) ones.set(k, 1);
  return ones;
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) normalize_forward(
    int times, int batch, int dim, int groups, const act_t* x, act_t* y, float floor, const float* moments,
    const float* mask, const act_t* bypass, const int* positions, float bypass_scale,
    double* count, double added, const double* controls,
    const float* weights, double* partial, unsigned* arrivals, double* total, double start, int keep, int tf32) {
  Energy energy = {weights, partial, arrivals, total, start, keep, tf32};
  struct Fetched { Pack<act_t> x, bypass; };
  if (count && is_first_thread()) *count = (*count + added) * controls[CONTROL_STATISTICS_DECAY];
  Sweep sweep(times, batch, dim, groups);
  if (!sweep.inside) sweep.column = 0;  // it reads along, since the energy needs every thread
  Pack<float> mean = load(moments + sweep.column), scale = load(moments + dim + sweep.column);
  Pack<float> kept = load_mask(mask, sweep);
  EACH(k) scale.values[k] *= kept[k];
  sweep.run<2>(
      [&](int time) {
        Fetched row = {load(x + sweep.at(time)), {}};
        if (bypass) row.bypass = load(bypass + sweep.at(positions[time]));
        return row;
      },
      [&](int time, Fetched row) {
        EACH(k) row.x.set(k, (at_least(row.x[k], floor) - mean[k]) * scale[k] + bypass_scale * row.bypass[k]);
        store(y + sweep.at(time), row.x);
        energy.add(time, row.x);
      });
  energy.finish();
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) derivative_partials(
    int times, int batch, int dim, int groups, const act_t* x, const act_t* dy, float floor,
    const float* moments, const float* mask, float* partial) {
  struct Fetched { Pack<act_t> x, dy; };
  Sweep sweep(times, batch, dim, groups);
  float sums[2][PACK] = {};
  if (sweep.inside) {
    Pack<float> mean = load(moments + sweep.column), kept = load_mask(mask, sweep);
    sweep.run<2>(
        [&](int time) { return Fetched{load(x + sweep.at(time)), load(dy + sweep.at(time))}; },
        [&](int, Fetched row) {
          EACH(k) sums[0][k] += row.dy[k], sums[1][k] += row.dy[k] * (at_least(row.x[k], floor) - mean[k]);
        });
    EACH(k) sums[0][k] *= kept[k], sums[1][k] *= kept[k];
  }
  sweep.write_partial(partial, sums);
}

// The rows of `terms`: what batch-norm takes from each derivative, what it takes for each unit that
// the input lies above its mean, and the ReLU's repair.
extern "C" __global__ void set_terms(
    const float* partial, int slabs, int dim, int norm_block_dim, double count, const float* moments,
    double target_rms,
    const double* relu_statistics, int block_dim, double lower, double upper, float repair_scale, float* terms) {
  double totals[2];
  int column = total_partials(partial, slabs, dim, totals, norm_block_dim);
  if (column < 0) return;
  double scale = moments[dim + column], to_unit = scale / target_rms;
  terms[column] = scale * totals[0] / count;
  terms[dim + column] = scale * to_unit * to_unit * totals[1] / count;
  terms[2 * dim + column] = repair_scale * repair_sign(RELU, relu_statistics, dim, block_dim, column, lower, upper);
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) normalize_backward(
    int times, int batch, int dim, int groups, const act_t* x, const act_t* dy, act_t* dx, float floor,
    const float* moments, const float* mask, const float* terms,
    act_t* bypass, const int* positions, float bypass_scale, int accumulate,
    const float* weights, double* partial, unsigned* arrivals, double* total, double start, int keep, int tf32) {
  Energy energy = {weights, partial, arrivals, total, start, keep, tf32};
  struct Fetched { Pack<act_t> x, dy, bypass; int position; };
  Sweep sweep(times, batch, dim, groups);
  if (!sweep.inside) sweep.column = 0;  // it reads along, since the energy needs every thread
  Pack<float> mean = load(moments + sweep.column), scale = load(moments + dim + sweep.column);
  Pack<float> offset = load(terms + sweep.column), tilt = load(terms + dim + sweep.column);
  Pack<float> repair = load(terms + 2 * dim + sweep.column), kept = load_mask(mask, sweep);
  EACH(k) scale.values[k] *= kept[k];
  sweep.run<BF16 ? 2 : 1>(
      [&](int time) {
        Fetched row = {load(x + sweep.at(time)), load(dy + sweep.at(time)), {}, bypass ? positions[time] : 0};
        if (accumulate) row.bypass = load(bypass + sweep.at(row.position));
        return row;
      },
      [&](int time, Fetched row) {
        EACH(k) {
          float value = at_least(row.x[k], floor);
          float derivative = row.dy[k] * scale[k] - offset[k] - tilt[k] * (value - mean[k]);
          row.x.set(k, derivative * (value > floor) + repair[k]);
          row.bypass.set(k, row.bypass[k] + bypass_scale * row.dy[k]);
        }
        store(dx + sweep.at(time), row.x);
        if (bypass) store(bypass + sweep.at(row.position), row.bypass);
        energy.add(time, row.x);
      });
  energy.finish();
}
