// A weighted sum of squares, which a kernel takes of what it reads or writes. With no weights it does nothing.

struct Energy {
  const float* weights;  // by time
  double* partial;       // by block
  unsigned* arrivals;    // 0 between launches
  double* total;
  double start;
  int keep;  // add to the total, and not to `start`
  int tf32;  // square the values as the tensor cores round them
  float sum = 0;

  INLINE void add(int time, Pack<act_t> values) {
    if (!weights) return;
    float squares = 0;
    EACH(k) {
      float value = !BF16 && tf32 ? drop_bits(values[k], 13) : values[k];
      squares += value * value;
    }
    sum += weights[time] * squares;
  }

  // Every thread calls this. The block that finishes last adds up all the blocks' sums, in a fixed order.
  INLINE void finish() {
    __shared__ int is_last;
    if (!weights) return;
    int thread = threadIdx.y * blockDim.x + threadIdx.x;
    double block_total = block_sum((double)sum);
    if (thread == 0) {
      partial[blockIdx.x] = block_total;
      __threadfence();
      is_last = atomicAdd(arrivals, 1u) == gridDim.x - 1;
      __threadfence();
    }
    __syncthreads();
    if (!is_last) return;
    double all = 0;
    for (int block = thread; block < gridDim.x; block += SWEEP_THREADS) all += ((volatile double*)partial)[block];
    all = block_sum(all);
    if (thread == 0) *total = (keep ? *total : start) + all, *arrivals = 0;
  }
};
