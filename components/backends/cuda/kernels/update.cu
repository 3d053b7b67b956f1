// The update of all parameters in three launches, and the orthonormal constraint's small step.

enum { RATE_FACTOR, L2, MAX_CHANGE, MOMENTUM, RULE_SIZE };

// A stretch of one block of parameters. It is the work of one block of threads.
struct Span {
  long long start;
  int size, block;
};

struct Change {
  float by_gradient, by_parameter;

  INLINE Change(int block, const double* rules, const double* gains, const double* controls) {
    double rate = controls[CONTROL_LEARNING_RATE] * rules[block * RULE_SIZE + RATE_FACTOR];
    by_gradient = rate * gains[block];
    by_parameter = -2 * rate * rules[block * RULE_SIZE + L2] * controls[CONTROL_L2_COUNT];
  }

  INLINE float of(float gradient, float parameter) const { return by_gradient * gradient + by_parameter * parameter; }
};

extern "C" __global__ void measure_changes(
    const Span* spans, const float* __restrict__ parameters, const float* __restrict__ gradient,
    float* __restrict__ velocity, const double* rules, const double* gains, const double* controls,
    double* squares) {
  Span span = spans[blockIdx.x];
  Change change(span.block, rules, gains, controls);
  float momentum = rules[span.block * RULE_SIZE + MOMENTUM], sum = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < span.size; i += blockDim.x) {
    long long index = span.start + i;
    float step = change.of(gradient[index], parameters[index]);
    if (velocity) velocity[index] = step += momentum * velocity[index];
    sum += step * step;
  }
  double total = block_sum((double)sum);
  if (threadIdx.x == 0) squares[blockIdx.x] = total;
}

// One block of threads, with a warp for each block of parameters. factors[block] is what its change is
// multiplied by, and factors[blocks] what all are, or NaN if the update is dropped.
extern "C" __global__ void __launch_bounds__(1024) limit_changes(
    const double* squares, const int* first_spans, int blocks, const double* rules, const double* controls,
    double* factors, double* counts) {
  int lane = threadIdx.x % 32;
  double total = 0;
  for (int block = threadIdx.x / 32; block < blocks; block += blockDim.x / 32) {
    double sum = 0, limit = rules[block * RULE_SIZE + MAX_CHANGE];
    for (int span = first_spans[block] + lane; span < first_spans[block + 1]; span += 32) sum += squares[span];
    double norm = (1 - rules[block * RULE_SIZE + MOMENTUM]) * sqrt(warp_sum(sum));
    double clip = 0 < limit && limit < norm ? limit / norm : 1;
    if (lane == 0) factors[block] = clip, total += norm * clip * norm * clip;
  }
  total = sqrt(block_sum(total));
  bool finite = is_finite(total);
  for (int block = threadIdx.x; block < blocks; block += blockDim.x) {
    counts[block] += finite && factors[block] < 1;
    factors[block] *= 1 - rules[block * RULE_SIZE + MOMENTUM];
  }
  if (threadIdx.x) return;
  double limit = controls[CONTROL_MAX_CHANGE];
  bool limited = finite && 0 < limit && limit < total;
  counts[blocks] += limited, counts[blocks + 1] += !finite;
  factors[blocks] = finite ? controls[CONTROL_STEP_SCALE] * (limited ? limit / total : 1) : total - total;
}

extern "C" __global__ void apply_changes(
    const Span* spans, float* __restrict__ parameters, const float* __restrict__ gradient,
    float* __restrict__ velocity, const double* rules, const double* gains, const double* controls,
    const double* factors, int blocks) {
  Span span = spans[blockIdx.x];
  if (!is_finite(factors[blocks])) {
    for (int i = threadIdx.x; velocity && i < span.size; i += blockDim.x) velocity[span.start + i] = 0;
    return;
  }
  Change change(span.block, rules, gains, controls);
  float factor = factors[span.block] * factors[blocks];
#pragma unroll 4
  for (int i = threadIdx.x; i < span.size; i += blockDim.x) {
    long long index = span.start + i;
    parameters[index] += factor * (velocity ? velocity[index] : change.of(gradient[index], parameters[index]));
  }
}

// One block turns M Mᵀ into the step toward a semi-orthogonal M, as reference.py describes.
extern "C" __global__ void __launch_bounds__(1024) orthonormal_step(float* gram, int size, double scale) {
  double speed = 0.125, target = scale * scale;
  if (scale < 0) {
    double trace = 0, squares = 0;
    for (int i = threadIdx.x; i < size; i += blockDim.x) trace += gram[i * (size + 1)];
    for (int i = threadIdx.x; i < size * size; i += blockDim.x) squares += (double)gram[i] * gram[i];
    trace = block_sum(trace), squares = block_sum(squares);
    double spread = size * squares / (trace * trace);
    speed = trace > 1e-15 ? speed / (spread > 1.1 ? 4 : spread > 1.02 ? 2 : 1) : 0;
    target = squares / trace;
  }
  double inverse = 1 / target;
  for (int i = threadIdx.x; i < size * size; i += blockDim.x)
    gram[i] = speed ? 4 * speed * ((i % (size + 1) == 0) - gram[i] * inverse) : 0;
}
