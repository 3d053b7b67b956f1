// The walk over a (time, batch, dim) array that the element-wise kernels share. sweep.py sizes its grid.
//
// A block is 32 threads across the columns, by 8 lanes. A thread keeps one pack of columns of one
// sequence, and visits every `groups`-th time. So whatever depends on the column and the sequence alone
// (moments, the dropout mask, a bias) is read once and stays in registers.

#define LANES 8
#define SWEEP_THREADS (32 * LANES)
#define RESIDENT 4  // blocks on a multiprocessor at once

struct Sweep {
  int times, batch, dim, groups;
  int column, sequence, first_time;
  int slab;  // numbers the blocks that share columns
  bool inside;

  INLINE Sweep(int times, int batch, int dim, int groups) : times(times), batch(batch), dim(dim), groups(groups) {
    int tiles = (dim + 32 * PACK - 1) / (32 * PACK);
    slab = blockIdx.x / tiles;
    column = (blockIdx.x % tiles * 32 + threadIdx.x) * PACK;
    int lane = slab * LANES + threadIdx.y;
    sequence = lane % batch;
    first_time = lane / batch;
    inside = column < dim && first_time < groups;
  }

  // Where this thread's pack is at a time, in an array whose rows are `pitch` apart.
  INLINE long long at(int time, int pitch) const { return ((long long)time * batch + sequence) * pitch + column; }
  INLINE long long at(int time) const { return at(time, dim); }

  // Calls use(time, fetch(time)), with DEPTH fetches in flight to hide the memory's latency.
  template <int DEPTH, class Fetch, class Use>
  INLINE void run(Fetch fetch, Use use) const {
    if (!inside) return;
    int time = first_time;
#pragma unroll 1
    for (; time + (DEPTH - 1) * groups < times; time += DEPTH * groups) {
      decltype(fetch(0)) fetched[DEPTH];
#pragma unroll
      for (int i = 0; i < DEPTH; i++) fetched[i] = fetch(time + i * groups);
#pragma unroll
      for (int i = 0; i < DEPTH; i++) use(time + i * groups, fetched[i]);
    }
#pragma unroll 1
    for (; time < times; time += groups) use(time, fetch(time));
  }

  // The first stage of a sum down the columns: partial[slab][kind][column] gets the block's share.
  template <int KINDS>
  INLINE void write_partial(float* partial, const float (&sums)[KINDS][PACK]) const {
    __shared__ float by_lane[KINDS][LANES][PACK][32];
#pragma unroll
    for (int kind = 0; kind < KINDS; kind++) EACH(k) by_lane[kind][threadIdx.y][k][threadIdx.x] = sums[kind][k];
    __syncthreads();
    for (int item = threadIdx.y; item < KINDS * PACK && column < dim; item += LANES) {
      int kind = item / PACK, k = item % PACK;
      float sum = 0;
      for (int lane = 0; lane < LANES; lane++) sum += by_lane[kind][lane][k][threadIdx.x];
      partial[((long long)slab * KINDS + kind) * dim + column + k] = sum;
    }
  }
};

// The second stage, in blocks of 32 columns by 8 lanes. It returns the column to the one thread that
// holds its totals, and -1 to the others. With a `block_dim`, all the columns that far apart count.
template <int KINDS>
INLINE int total_partials(const float* partial, int slabs, int dim, double (&totals)[KINDS], int block_dim = 0) {
  __shared__ double shares[KINDS][LANES][32];
  int column = blockIdx.x * 32 + threadIdx.x;
  double sums[KINDS] = {};
  if (!block_dim) block_dim = dim;
  for (int unit = column % block_dim; unit < dim && column < dim; unit += block_dim) {
#pragma unroll 4
    for (int slab = threadIdx.y; slab < slabs; slab += LANES)
      for (int kind = 0; kind < KINDS; kind++) sums[kind] += partial[((long long)slab * KINDS + kind) * dim + unit];
  }
  for (int kind = 0; kind < KINDS; kind++) shares[kind][threadIdx.y][threadIdx.x] = sums[kind];
  __syncthreads();
  if (threadIdx.y || column >= dim) return -1;
  for (int kind = 0; kind < KINDS; kind++) {
    totals[kind] = 0;
    for (int lane = 0; lane < LANES; lane++) totals[kind] += shares[kind][lane][threadIdx.x];
  }
  return column;
}

INLINE bool is_first_thread() { return blockIdx.x == 0 && threadIdx.x == 0 && threadIdx.y == 0; }
