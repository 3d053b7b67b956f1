// Log-softmax and cross-entropy, with one block a row. After its first pass a row is read from the cache.

#define EACH_PACK(column) _Pragma("unroll 4") for (int column = threadIdx.x * PACK; column < dim; column += blockDim.x * PACK)

struct Peak {
  float value;
  int column;  // the first that holds the value
};

INLINE Peak find_peak(const act_t* x, int dim) {
  Peak best = {MINUS_INFINITY, 0};
  EACH_PACK(column) {
    Pack<act_t> values = load(x + column);
    EACH(k) if (values[k] > best.value) best = {values[k], column + k};
  }
  float highest = block_max(best.value);
  return {highest, -block_max(best.value == highest ? -best.column : -dim)};
}

// The log of the sum of exp(x - peak).
INLINE float log_mass(const act_t* x, int dim, float peak) {
  float sum = 0;
  EACH_PACK(column) {
    Pack<act_t> values = load(x + column);
    EACH(k) sum += expf(values[k] - peak);
  }
  return logf(block_sum(sum));
}

extern "C" __global__ void log_softmax_forward(int dim, const act_t* x, act_t* y) {
  x += (long long)blockIdx.x * dim, y += (long long)blockIdx.x * dim;
  float peak = find_peak(x, dim).value, mass = log_mass(x, dim, peak);
  EACH_PACK(column) {
    Pack<act_t> values = load(x + column);
    EACH(k) values.set(k, values[k] - peak - mass);
    store(y + column, values);
  }
}

extern "C" __global__ void log_softmax_backward(int dim, const act_t* y, const act_t* dy, act_t* dx) {
  long long start = (long long)blockIdx.x * dim;
  float sum = 0;
  EACH_PACK(column) {
    Pack<act_t> derivatives = load(dy + start + column);
    EACH(k) sum += derivatives[k];
  }
  sum = block_sum(sum);
  EACH_PACK(column) {
    Pack<act_t> scores = load(y + start + column), derivatives = load(dy + start + column);
    EACH(k) derivatives.set(k, derivatives[k] - expf(scores[k]) * sum);
    store(dx + start + column, derivatives);
  }
}

// `partial` is (3, rows): each row's weight, its objective, and its weight again if it is right.
extern "C" __global__ void cross_entropy(
    int dim, const act_t* x, const int* labels, const float* weights, int count, int softmax,
    double* partial, act_t* dx) {
  long long row = blockIdx.x;
  x += row * dim, labels += row * count, weights += row * count;
  Peak peak = find_peak(x, dim);
  float shift = softmax ? peak.value : 0, mass = softmax ? log_mass(x, dim, shift) : 0, weight = 0;
  for (int i = 0; i < count; i++) weight += weights[i];
  if (threadIdx.x == 0) {
    double objective = 0;
    for (int i = 0; i < count; i++) objective += weights[i] * (widen(x[labels[i]]) - shift - mass);
    partial[row] = weight;
    partial[gridDim.x + row] = objective;
    partial[2 * (long long)gridDim.x + row] = peak.column == labels[0] ? weight : 0;
  }
  if (!dx) return;
  __syncthreads();  // dx may be x
  EACH_PACK(column) {
    Pack<act_t> values = load(x + column);
    float derivatives[PACK];
    EACH(k) derivatives[k] = softmax ? -weight * expf(values[k] - shift - mass) : 0;
    // The label is added before rounding, since the two nearly cancel on a frame that is well learnt.
#pragma unroll 1
    for (int i = 0; i < count; i++) EACH(k) if (labels[i] == column + k) derivatives[k] += weights[i];
    EACH(k) values.set(k, derivatives[k]);
    store(dx + row * dim + column, values);
  }
}
