// Convolution's windows, pooling, and the turns of a cycle. sequences.py says what each computes.
#include "sweep.cuh"

// A thread takes one pack of the target. `table` is (blocks, terms).
extern "C" __global__ void sum_blocks(
    act_t* __restrict__ target, const act_t* __restrict__ source, long long packs, int width, int source_dim,
    int blocks, int terms, const int* __restrict__ table, int accumulate) {
  long long at = ((long long)blockIdx.x * blockDim.x + threadIdx.x) * PACK;
  if (at >= packs * PACK) return;
  long long row = at / (blocks * width);
  int column = at - row * (blocks * width);
  Pack<act_t> values = {};
  if (accumulate) values = load(target + at);
  float sums[PACK];
  EACH(k) sums[k] = values[k];
  for (int term = 0; term < terms; term++) {
    int block = table[column / width * terms + term];
    if (block < 0) continue;
    values = load(source + row * source_dim + block * width + column % width);
    EACH(k) sums[k] += values[k];
  }
  EACH(k) values.set(k, sums[k]);
  store(target + at, values);
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) pool_forward(
    int times, int batch, int dim, int groups, float* sums, int pitch, const act_t* x,
    const int* targets, const int* starts, const int* sources) {
  Sweep sweep(times, batch, dim, groups);
  for (int window = sweep.first_time; sweep.inside && window < times; window += groups) {
    Pack<float> total = {}, squares = {};
#pragma unroll 4
    for (int entry = starts[window]; entry < starts[window + 1]; entry++) {
      Pack<act_t> values = load(x + sweep.at(sources[entry]));
      EACH(k) total.values[k] += values[k], squares.values[k] += values[k] * values[k];
    }
    store(sums + sweep.at(targets[window], pitch), total);
    if (pitch > dim) store(sums + sweep.at(targets[window], pitch) + dim, squares);
  }
}

extern "C" __global__ void __launch_bounds__(SWEEP_THREADS, RESIDENT) pool_backward(
    int times, int batch, int dim, int groups, const act_t* x, const float* d_sums, int pitch, act_t* dx,
    const int* targets, const int* starts, const int* sources) {
  Sweep sweep(times, batch, dim, groups);
  for (int time = sweep.first_time; sweep.inside && time < times; time += groups) {
    Pack<act_t> values = load(x + sweep.at(targets[time]));
    float derivative[PACK] = {};
#pragma unroll 1
    for (int entry = starts[time]; entry < starts[time + 1]; entry++) {
      const float* own = d_sums + sweep.at(sources[entry], pitch);
      Pack<float> total = load(own), squares = {};
      if (pitch > dim) squares = load(own + dim);
      EACH(k) derivative[k] += total[k] + 2 * values[k] * squares[k];
    }
    EACH(k) values.set(k, derivative[k]);
    store(dx + sweep.at(targets[time]), values);
  }
}

// A block takes one row.
extern "C" __global__ void truncate_rows(
    int dim, const act_t* dy, act_t* dx, const int* boundaries, float scale, float longest, float crossing) {
  dy += (long long)blockIdx.x * dim, dx += (long long)blockIdx.x * dim;
  float squares = 0;
  for (int column = threadIdx.x; column < dim; column += blockDim.x) squares += widen(dy[column]) * widen(dy[column]);
  float length = fabsf(scale) * sqrtf(block_sum(squares));
  float factor = boundaries[blockIdx.x] && length > crossing ? 0 : length > longest ? scale * longest / length : scale;
  for (int column = threadIdx.x; column < dim; column += blockDim.x) put(dx[column], factor * widen(dy[column]));
}

enum { ADMIT, KEEP, CANDIDATE, SHOW, SQUASHED, SQUASHINGS };

INLINE float sigmoid(float x) { return 0.5f + 0.5f * tanhf(0.5f * x); }

struct Cell {
  float previous, value, squashed[SQUASHINGS], scales[3], peepholes[3];

  // The pointers are at this cell's column, and `dropout` at its row.
  INLINE Cell(int dim, const act_t* gates, const act_t* before, const act_t* dropout, const float* weights) {
#pragma unroll
    for (int k = 0; k < 3; k++) scales[k] = dropout ? widen(dropout[k]) : 1, peepholes[k] = weights[k * dim];
    previous = widen(*before);
    squashed[ADMIT] = sigmoid(widen(gates[ADMIT * dim]) + peepholes[0] * previous);
    squashed[KEEP] = sigmoid(widen(gates[KEEP * dim]) + peepholes[1] * previous);
    squashed[CANDIDATE] = tanhf(widen(gates[CANDIDATE * dim]));
    value = scales[1] * squashed[KEEP] * previous + scales[0] * squashed[ADMIT] * squashed[CANDIDATE];
    squashed[SHOW] = sigmoid(widen(gates[SHOW * dim]) + peepholes[2] * value);
    squashed[SQUASHED] = tanhf(value);
  }
};

extern "C" __global__ void lstm_forward(
    int rows, int dim, const act_t* gates, int gate_pitch, const act_t* previous, int previous_pitch,
    const act_t* scales, int scale_pitch, const float* peepholes, act_t* y) {
  long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x, row = at / dim;
  if (row >= rows) return;
  int column = at % dim;
  Cell cell(dim, gates + row * gate_pitch + column, previous + row * previous_pitch + column,
            scales ? scales + row * scale_pitch : nullptr, peepholes + column);
  put(y[2 * row * dim + column], cell.value);
  put(y[(2 * row + 1) * dim + column], cell.scales[2] * cell.squashed[SHOW] * cell.squashed[SQUASHED]);
}

#define CELL_LANES 16
#define CELL_SUMS (3 + 2 * SQUASHINGS)

INLINE void add_to(act_t& target, float value) { put(target, widen(target) + value); }

// A block takes all the rows of 32 columns, so that the sums need no atomics.
extern "C" __global__ void __launch_bounds__(32 * CELL_LANES) lstm_backward(
    int rows, int dim, const act_t* gates, int gate_pitch, const act_t* previous, int previous_pitch,
    const act_t* scales, int scale_pitch, const float* peepholes, const act_t* dy,
    act_t* d_gates, int d_gate_pitch, act_t* d_previous, int d_previous_pitch, const float* repairs, float* sums) {
  __shared__ float by_lane[CELL_SUMS][CELL_LANES][32];
  int column = blockIdx.x * 32 + threadIdx.x;
  float own[CELL_SUMS] = {};
  for (long long row = threadIdx.y; row < rows && column < dim; row += CELL_LANES) {
    Cell cell(dim, gates + row * gate_pitch + column, previous + row * previous_pitch + column,
              scales ? scales + row * scale_pitch : nullptr, peepholes + column);
    auto before = [&](int which, float after) {
      bool is_tanh = which == CANDIDATE || which == SQUASHED;
      float y = cell.squashed[which], slope = is_tanh ? 1 - y * y : y * (1 - y);
      own[3 + which] += y, own[3 + SQUASHINGS + which] += slope;
      float derivative = after * slope - repairs[which * dim + column] * (is_tanh ? y : 2 * y - 1);
      if (which != SQUASHED) add_to(d_gates[row * d_gate_pitch + which * dim + column], derivative);
      return derivative;
    };
    float d_output = cell.scales[2] * widen(dy[(2 * row + 1) * dim + column]);
    float d_show = before(SHOW, d_output * cell.squashed[SQUASHED]);
    float d_value = widen(dy[2 * row * dim + column]) + before(SQUASHED, d_output * cell.squashed[SHOW]);
    d_value += d_show * cell.peepholes[2];
    float d_admit = before(ADMIT, d_value * cell.scales[0] * cell.squashed[CANDIDATE]);
    float d_keep = before(KEEP, d_value * cell.scales[1] * cell.previous);
    before(CANDIDATE, d_value * cell.scales[0] * cell.squashed[ADMIT]);
    add_to(d_previous[row * d_previous_pitch + column],
           d_value * cell.scales[1] * cell.squashed[KEEP] + d_admit * cell.peepholes[0] + d_keep * cell.peepholes[1]);
    own[0] += d_admit * cell.previous, own[1] += d_keep * cell.previous, own[2] += d_show * cell.value;
  }
#pragma unroll
  for (int kind = 0; kind < CELL_SUMS; kind++) by_lane[kind][threadIdx.y][threadIdx.x] = own[kind];
  __syncthreads();
  if (threadIdx.y >= CELL_SUMS || column >= dim) return;
  float total = 0;
  for (int lane = 0; lane < CELL_LANES; lane++) total += by_lane[threadIdx.y][lane][threadIdx.x];
  sums[threadIdx.y * dim + column] += total;
}
