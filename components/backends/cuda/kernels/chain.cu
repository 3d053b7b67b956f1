// The chain objective. chain_reference.py defines it, and chain.py launches these kernels in order.
//
// The denominator's arrays are (time, state or pdf, sequence), and a warp takes 32 sequences of one state.
// Every sum is gathered by one thread, reduced in a fixed order, or made of integers, so it never varies.
// Alphas are stored before scaling and leaking, and betas before leaking: each reader applies those itself.
//
// The arcs are passed over twice. The forward pass keeps the flow through each bundle, which is the arcs that
// share a target and a pdf. An occupancy is then a sum over bundles, of which a state has about two.

#define ROWS 16  // blockDim.y of the kernels whose blockDim.x is 32
#define LIMIT 30.f
#define AHEAD 4  // arcs whose values are fetched at once

// An arc in the list of one state, with the state at its other end.
struct alignas(16) Link {
  int state;
  int pdf;  // in the forward pass, -1 unless the arc is the last of its bundle
  float probability;
  float initial;  // of its source
};

// A state and its arcs.
struct alignas(16) Task {
  int state, start, stop, first_bundle;
};

struct alignas(8) Bundle {
  int number, target;
};

// Tasks come busiest first. They are dealt out over the blocks, to and fro, so that all get alike shares.
template <class Work>
INLINE void deal(const Task* tasks, int states, Work work) {
  int warps = gridDim.y * ROWS, seat = threadIdx.y * gridDim.y + blockIdx.y;
  for (int first = 0; first < states; first += warps, seat = warps - 1 - seat)
    if (first + seat < states) work(tasks[first + seat]);
}

// Calls use(link, its state's value, its pdf's value) for each of a task's arcs.
template <class Use>
INLINE void each_arc(Task task, const Link* links, const float* by_state, const float* by_pdf, int batch, Use use) {
#pragma unroll 1
  for (int arc = task.start; arc < task.stop; arc += AHEAD) {
    Link fetched[AHEAD];
    float values[AHEAD], emitted[AHEAD];
#pragma unroll
    for (int i = 0; i < AHEAD; i++) fetched[i] = links[min(arc + i, task.stop - 1)];
#pragma unroll
    for (int i = 0; i < AHEAD; i++)
      values[i] = by_state[fetched[i].state * batch], emitted[i] = fetched[i].pdf < 0 ? 0 : by_pdf[fetched[i].pdf * batch];
#pragma unroll
    for (int i = 0; i < AHEAD; i++)
      if (arc + i < task.stop) use(fetched[i], values[i], emitted[i]);
  }
}

struct Arc {
  int frame, source, target, pdf;
};

INLINE float clamped(float y) { return y < -LIMIT ? -LIMIT : y > LIMIT ? LIMIT : y; }

INLINE size_t cell(int time, int rows, int row, int columns, int column) {
  return ((size_t)time * rows + row) * columns + column;
}

// The sum over threadIdx.y, for every thread.
INLINE float column_sum(float value) {
  __shared__ float by_row[ROWS][32];
  by_row[threadIdx.y][threadIdx.x] = value;
  __syncthreads();
  value = 0;
  for (int row = 0; row < ROWS; row++) value += by_row[row][threadIdx.x];
  __syncthreads();
  return value;
}

// Sums over all states pass from one launch to the next as a part for each block, in alternate halves.
INLINE void leave_part(float* parts, int time, int batch, int sequence, float value) {
  value = column_sum(value);
  if (threadIdx.y == 0 && sequence < batch)
    parts[cell(time & 1, gridDim.y, blockIdx.y, batch, sequence)] = value;
}

INLINE float add_parts(const float* parts, int time, int batch, int sequence, float* sums) {
  float sum = 0;
  for (int part = threadIdx.y; part < gridDim.y && sequence < batch; part += ROWS)
    sum += parts[cell(time & 1, gridDim.y, part, batch, sequence)];
  sum = column_sum(sum);
  if (blockIdx.y == 0 && threadIdx.y == 0 && sequence < batch) sums[time * batch + sequence] = sum;
  return sum;
}

// Grid: tiles of pdfs, tiles of sequences, time.
extern "C" __global__ void exponentiate(const act_t* y, const int* lengths, int batch, int pdfs, float* x) {
  __shared__ float tile[32][33];
  int time = blockIdx.z;
  for (int row = threadIdx.y; row < 32; row += ROWS) {
    int sequence = blockIdx.y * 32 + row, pdf = blockIdx.x * 32 + threadIdx.x;
    bool live = sequence < batch && pdf < pdfs && time < lengths[sequence];
    tile[row][threadIdx.x] = live ? expf(clamped(widen(y[cell(time, batch, sequence, pdfs, pdf)]))) : 1.f;
  }
  __syncthreads();
  for (int row = threadIdx.y; row < 32; row += ROWS) {
    int sequence = blockIdx.y * 32 + threadIdx.x, pdf = blockIdx.x * 32 + row;
    if (sequence < batch && pdf < pdfs) x[cell(time, pdfs, pdf, batch, sequence)] = tile[threadIdx.x][row];
  }
}

// A block for each row of y.
extern "C" __global__ void row_squares(const act_t* y, int pdfs, float* squares) {
  float sum = 0;
  for (int pdf = threadIdx.x; pdf < pdfs; pdf += blockDim.x) {
    float value = widen(y[(size_t)blockIdx.x * pdfs + pdf]);
    sum += value * value;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) squares[blockIdx.x] = sum;
}

// Finishes masses[time - 1], and makes this time's alphas from the `earlier` ones, for times from 0 to
// frames + 1. `flows` is null if no backward pass follows.
extern "C" __global__ void __launch_bounds__(32 * ROWS, 2) denominator_forward(
    int time, int frames, int batch, int states, int pdfs, float leak, const float* __restrict__ initial,
    const Task* __restrict__ tasks, const Link* __restrict__ links, const float* __restrict__ x,
    const float* __restrict__ earlier, float* __restrict__ alphas, int bundles, float* __restrict__ flows,
    float* parts, float* masses) {
  int sequence = blockIdx.x * 32 + threadIdx.x, frame = max(time - 1, 0);
  float scale = time ? 1 / add_parts(parts, time - 1, batch, sequence, masses) : 0, part = 0;
  if (time > frames) return;
  deal(tasks, sequence < batch ? states : 0, [&](Task task) {
    float sum = time ? 0 : initial[task.state], flow = 0;
    if (time)
      each_arc(task, links, earlier + sequence, x + cell(frame, pdfs, 0, batch, sequence), batch,
               [&](Link link, float alpha, float emitted) {
                 flow += link.probability * (alpha * scale + leak * link.initial);
                 if (link.pdf < 0) return;
                 if (flows) flows[cell(frame, bundles, task.first_bundle++, batch, sequence)] = flow * emitted;
                 sum += flow * emitted, flow = 0;
               });
    alphas[task.state * batch + sequence] = sum;
    part += sum;
  });
  leave_part(parts, time, batch, sequence, part);
}

// Finishes restarts[time + 1], which is initial . beta, and makes this time's betas from the `later` ones,
// for times from frames to -1.
extern "C" __global__ void __launch_bounds__(32 * ROWS, 2) denominator_backward(
    int time, int frames, int batch, int states, int pdfs, float leak, const float* __restrict__ initial,
    const Task* __restrict__ tasks, const Link* __restrict__ links, const float* __restrict__ x,
    const int* lengths, const float* masses, const float* __restrict__ later, float* __restrict__ betas,
    float* parts, float* restarts) {
  int sequence = blockIdx.x * 32 + threadIdx.x;
  float leaked = time < frames ? leak * add_parts(parts, time + 1, batch, sequence, restarts) : 0, part = 0;
  if (time < 0) return;
  bool live = sequence < batch && time < lengths[sequence];
  float scale = live ? 1 / masses[(time + 1) * batch + sequence] : 0;
  deal(tasks, sequence < batch ? states : 0, [&](Task task) {
    float sum = live ? 0 : 1 / (1 + leak);
    if (live)
      each_arc(task, links, later + sequence, x + cell(time, pdfs, 0, batch, sequence), batch,
               [&](Link link, float beta, float emitted) {
                 sum += link.probability * ((beta + leaked) * scale) * emitted;
               });
    betas[task.state * batch + sequence] = sum;
    part += initial[task.state] * sum;
  });
  leave_part(parts, time, batch, sequence, part);
}

// The logarithm of a sum, as top + log(units / WHOLE). Its terms are added as integers, so their order
// does not matter, and threads can share out a frame's arcs.
struct alignas(16) LogSum {
  long long top;  // no term's logarithm is above this
  unsigned long long units;
};

#define WHOLE 1099511627776.0  // 2^40, which leaves room for 2^24 terms
#define FARTHEST 1e18          // of a top from zero

INLINE double value_of(LogSum sum) { return sum.top + log(sum.units / WHOLE); }

INLINE long long top_of(double term) { return (long long)fmin(fmax(ceil(term), -FARTHEST), FARTHEST); }

// The units of a share between 0 and 1. NaN counts as 0: `add_totals` finds it in the outputs.
INLINE unsigned long long units_of(double share) { return (unsigned long long)(fmin(fmax(share, 0.), 1.) * WHOLE + 0.5); }

// A block for each sequence. Half of its threads sweep forward, and the others backward.
// `scores` ends up holding each arc's posterior. A row of `results` is the sequence's log-probability, then its xent.
extern "C" __global__ void numerator(
    int frames, int batch, int pdfs, const Arc* arcs, const float* costs, const int* first_arcs,
    const int* lengths, const act_t* y, const act_t* z, double* scores, LogSum* alpha, LogSum* beta,
    double* results) {
  int sequence = blockIdx.x, length = lengths[sequence];
  if (!length) return;
  const int* first = first_arcs + sequence * (frames + 1);
  int opening = arcs[first[0]].source, ending = arcs[first[length] - 1].target;
  for (int arc = first[0] + threadIdx.x; arc < first[length]; arc += blockDim.x)
    scores[arc] = (double)widen(y[cell(arcs[arc].frame, batch, sequence, pdfs, arcs[arc].pdf)]) - costs[arc];
  const LogSum empty = {(long long)-FARTHEST, 0}, certain = {0, (unsigned long long)WHOLE};
  for (int state = opening + threadIdx.x; state <= ending; state += blockDim.x) {
    alpha[state] = state == opening ? certain : empty;
    beta[state] = state == ending ? certain : empty;
  }
  __syncthreads();

  int half = blockDim.x / 2;
  bool forward = threadIdx.x < half;
  LogSum* sums = forward ? alpha : beta;
  for (int step = 0; step < length; step++) {
    int time = forward ? step : length - 1 - step;
    for (int pass = 0; pass < 2; pass++) {  // the tops, and then the units
      for (int index = first[time] + threadIdx.x % half; index < first[time + 1]; index += half) {
        Arc arc = arcs[index];
        double term = value_of(sums[forward ? arc.source : arc.target]) + scores[index];
        LogSum* sum = sums + (forward ? arc.target : arc.source);
        if (pass) atomicAdd(&sum->units, units_of(exp(term - sum->top)));
        else atomicMax(&sum->top, top_of(term));
      }
      __syncthreads();
    }
  }

  double total = value_of(alpha[ending]), xent = 0;
  for (int index = first[0] + threadIdx.x; index < first[length]; index += blockDim.x) {
    Arc arc = arcs[index];
    scores[index] = exp(value_of(alpha[arc.source]) + scores[index] + value_of(beta[arc.target]) - total);
    if (z) xent += scores[index] * widen(z[cell(arc.frame, batch, sequence, pdfs, arc.pdf)]);
  }
  xent = block_sum(xent);
  if (threadIdx.x == 0) results[2 * sequence] = total, results[2 * sequence + 1] = xent;
}

// One block. `restarts` is null with no backward pass. `nan_flag` becomes 0, or NaN if a sum is not finite.
extern "C" __global__ void add_totals(
    int batch, double leak, double l2, const int* lengths, const float* weights, const double* results,
    const float* masses, const float* restarts, const float* squares, double* totals, float* nan_flag) {
  const float not_a_number = __uint_as_float(0x7fc00000u);
  double sums[4] = {0, 0, 0, 0};
  for (int sequence = threadIdx.x; sequence < batch; sequence += blockDim.x) {
    int length = lengths[sequence];
    if (!length) continue;
    double weight = weights[sequence], denominator = log1p(leak), energy = 0;
    for (int time = 0; time < length; time++) {
      denominator += log((double)masses[(time + 1) * batch + sequence]);
      energy += squares[time * batch + sequence];
    }
    // All the occupancy, which is 1 unless float32 overflowed on the way.
    if (restarts && !(fabs((1 + leak) * restarts[sequence] - 1) < 0.5)) denominator = not_a_number;
    sums[0] += weight * length;
    sums[1] += weight * (results[2 * sequence] - denominator);
    sums[2] += weight * results[2 * sequence + 1];
    sums[3] -= weight * 0.5 * l2 * energy;
  }
  for (int index = 0; index < 4; index++) sums[index] = block_sum(sums[index]);
  if (threadIdx.x) return;
  bool finite = is_finite(sums[1] + sums[2] + sums[3]);
  *nan_flag = finite ? 0.f : not_a_number;
  for (int index = 0; index < 4 && finite; index++) totals[index] += sums[index];
}

// The grid is that of `exponentiate`. Each derivative is rounded once, since
// posterior and occupancy nearly cancel. Either of dy and dz may be null.
extern "C" __global__ void __launch_bounds__(32 * ROWS, 2) derivatives(
    int batch, int states, int pdfs, float leak, float xent_scale, float l2, float beyond,
    const int* __restrict__ starts, const Bundle* __restrict__ listed, int bundles,
    const float* __restrict__ flows, const float* __restrict__ betas, const float* masses,
    const float* restarts, const Arc* arcs, const double* posteriors, const int* first_arcs,
    const int* lengths, const float* weights, const float* derivative_weights, const float* nan_flag,
    const act_t* y, act_t* dy, act_t* dz) {
  __shared__ float occupancy[32][33];
  __shared__ unsigned long long posterior_units[32][32];
  int time = blockIdx.z, frames = gridDim.z;
  for (int row = threadIdx.y; row < 32; row += ROWS) {
    posterior_units[row][threadIdx.x] = 0;
    __syncwarp();
    int sequence = blockIdx.y * 32 + row;
    if (sequence >= batch) continue;
    const int* first = first_arcs + sequence * (frames + 1) + time;
    for (int arc = first[0] + threadIdx.x; arc < first[1]; arc += 32)
      if (arcs[arc].pdf / 32 == blockIdx.x)
        atomicAdd(&posterior_units[row][arcs[arc].pdf % 32], units_of(posteriors[arc]));
  }
  for (int row = threadIdx.y; row < 32 && dy; row += ROWS) {
    int sequence = blockIdx.y * 32 + threadIdx.x, pdf = blockIdx.x * 32 + row;
    if (sequence >= batch || pdf >= pdfs || time >= lengths[sequence]) continue;
    int next = (time + 1) * batch + sequence;
    float leaked = leak * restarts[next], scale = 1 / masses[next], sum = 0;
#pragma unroll 4
    for (int index = starts[pdf]; index < starts[pdf + 1]; index++) {
      Bundle bundle = listed[index];
      float share = flows[cell(time, bundles, bundle.number, batch, sequence)] * scale;
      sum += share * (betas[cell(time + 1, states, bundle.target, batch, sequence)] + leaked);
    }
    occupancy[threadIdx.x][row] = sum;
  }
  __syncthreads();
  for (int row = threadIdx.y; row < 32; row += ROWS) {
    int sequence = blockIdx.y * 32 + row, pdf = blockIdx.x * 32 + threadIdx.x;
    if (sequence >= batch || pdf >= pdfs) continue;
    size_t at = cell(time, batch, sequence, pdfs, pdf);
    float scale = weights[sequence] * derivative_weights[time * batch + sequence];
    float posterior = posterior_units[row][threadIdx.x] * (float)(1 / WHOLE), against = 0;
    if (dy && time < lengths[sequence]) {
      float value = widen(y[at]);
      against = occupancy[row][threadIdx.x] + l2 * value + beyond * (value - clamped(value));
    }
    if (dy) put(dy[at], scale * (posterior - against) + *nan_flag);
    if (dz) put(dz[at], scale * xent_scale * posterior + *nan_flag);
  }
}
