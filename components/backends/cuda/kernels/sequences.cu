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
      const float* window = d_sums + sweep.at(sources[entry], pitch);
      Pack<float> total = load(window), squares = {};
      if (pitch > dim) squares = load(window + dim);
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

enum { INPUT_GATE, FORGET_GATE, CANDIDATE, OUTPUT_GATE, TANH_CELL, SQUASHINGS };

INLINE float sigmoid(float x) { return 0.5f + 0.5f * tanhf(0.5f * x); }

struct Cell {
  float previous, value, squashed[SQUASHINGS], scales[3], peepholes[3];

  // The pointers are at this cell's column, and `dropout` at its row.
  INLINE Cell(int dim, const act_t* gates, const act_t* before, const act_t* dropout, const float* weights) {
#pragma unroll
    for (int k = 0; k < 3; k++) scales[k] = dropout ? widen(dropout[k]) : 1, peepholes[k] = weights[k * dim];
    previous = widen(*before);
    squashed[INPUT_GATE] = sigmoid(widen(gates[INPUT_GATE * dim]) + peepholes[0] * previous);
    squashed[FORGET_GATE] = sigmoid(widen(gates[FORGET_GATE * dim]) + peepholes[1] * previous);
    squashed[CANDIDATE] = tanhf(widen(gates[CANDIDATE * dim]));
    value = scales[1] * squashed[FORGET_GATE] * previous +
            scales[0] * squashed[INPUT_GATE] * squashed[CANDIDATE];
    squashed[OUTPUT_GATE] = sigmoid(widen(gates[OUTPUT_GATE * dim]) + peepholes[2] * value);
    squashed[TANH_CELL] = tanhf(value);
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
  put(y[(2 * row + 1) * dim + column], cell.scales[2] * cell.squashed[OUTPUT_GATE] * cell.squashed[TANH_CELL]);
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
  float thread_sums[CELL_SUMS] = {};
  for (long long row = threadIdx.y; row < rows && column < dim; row += CELL_LANES) {
    Cell cell(dim, gates + row * gate_pitch + column, previous + row * previous_pitch + column,
              scales ? scales + row * scale_pitch : nullptr, peepholes + column);
    auto unsquash = [&](int which, float after) {
      bool is_tanh = which == CANDIDATE || which == TANH_CELL;
      float y = cell.squashed[which], slope = is_tanh ? 1 - y * y : y * (1 - y);
      thread_sums[3 + which] += y, thread_sums[3 + SQUASHINGS + which] += slope;
      float derivative = after * slope - repairs[which * dim + column] * (is_tanh ? y : 2 * y - 1);
      if (which != TANH_CELL) add_to(d_gates[row * d_gate_pitch + which * dim + column], derivative);
      return derivative;
    };
    float d_output = cell.scales[2] * widen(dy[(2 * row + 1) * dim + column]);
    float d_output_gate = unsquash(OUTPUT_GATE, d_output * cell.squashed[TANH_CELL]);
    float d_value = widen(dy[2 * row * dim + column]) +
                    unsquash(TANH_CELL, d_output * cell.squashed[OUTPUT_GATE]);
    d_value += d_output_gate * cell.peepholes[2];
    float d_input_gate = unsquash(INPUT_GATE, d_value * cell.scales[0] * cell.squashed[CANDIDATE]);
    float d_forget_gate = unsquash(FORGET_GATE, d_value * cell.scales[1] * cell.previous);
    unsquash(CANDIDATE, d_value * cell.scales[0] * cell.squashed[INPUT_GATE]);
    add_to(d_previous[row * d_previous_pitch + column],
           d_value * cell.scales[1] * cell.squashed[FORGET_GATE] + d_input_gate * cell.peepholes[0] +
               d_forget_gate * cell.peepholes[1]);
    thread_sums[0] += d_input_gate * cell.previous;
    thread_sums[1] += d_forget_gate * cell.previous;
    thread_sums[2] += d_output_gate * cell.value;
  }
#pragma unroll
  for (int kind = 0; kind < CELL_SUMS; kind++) by_lane[kind][threadIdx.y][threadIdx.x] = thread_sums[kind];
  __syncthreads();
  if (threadIdx.y >= CELL_SUMS || column >= dim) return;
  float total = 0;
  for (int lane = 0; lane < CELL_LANES; lane++) total += by_lane[threadIdx.y][lane][threadIdx.x];
  sums[threadIdx.y * dim + column] += total;
}
