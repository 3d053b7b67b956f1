// Natural gradient for all layers at once. components/backends/natural_gradient.py has the mathematics and the names.
#include "jacobi.cuh"

// A preconditioner.
struct Side {
  float *basis, *overlap, *gram, *product;
  double *spectrum, *energy;
  float* workspace;  // for the eigenproblem; null if that fits in shared memory
  double alpha, eta, rows;
  int dim, pitch, rank, padding;

  INLINE bool is_usable() const { return *energy < 1e30; }

  INLINE double sum_of_d() const {
    double sum = 0;
    for (int i = threadIdx.x; i < rank; i += blockDim.x) sum += spectrum[i];
    return block_sum(sum);
  }

  INLINE double trace(double sum_d) const { return eta * *energy / rows + (1 - eta) * (sum_d + dim * spectrum[rank]); }

  // The length of a row of W, which is the root of e.
  INLINE double length(int row, double sum_d) const {
    return sqrt(spectrum[row] / (spectrum[row] + spectrum[rank] * (1 + alpha) + alpha * sum_d / dim));
  }
};

struct Layer {
  double* gain;
  int first_side, sides;
};

// One block a layer.
extern "C" __global__ void set_gains(const Layer* layers, const Side* sides, double min_kept) {
  Layer layer = layers[blockIdx.x];
  double gain = 1;
  for (int index = 0; index < layer.sides; index++) {
    Side side = sides[layer.first_side + index];
    double sum = 0, energy = *side.energy;
    for (int i = threadIdx.x; i < side.rank * side.rank; i += blockDim.x)
      sum += side.gram[i] * ((double)side.overlap[i] - 2 * (i % (side.rank + 1) == 0));
    double share = (energy + block_sum(sum)) / fmax(energy, 1e-300);
    if (energy > 0) gain *= rsqrt(share < min_kept ? min_kept : share);
  }
  if (threadIdx.x == 0) *layer.gain = gain;
}

// One block for each row of each side: `product` becomes Y. After a minibatch that is not finite it
// becomes W, and the rotation the identity, so that the products that follow change nothing.
extern "C" __global__ void blend_subspaces(const Side* sides) {
  Side side = sides[blockIdx.y];
  int row = blockIdx.x;
  if (row >= side.rank) return;
  double sum_d = side.sum_of_d(), to_unit = 1 / (side.length(row, sum_d) * side.trace(sum_d));
  float of_new = to_unit * side.eta / side.rows;
  float of_old = to_unit * (1 - side.eta) * (side.spectrum[row] + side.spectrum[side.rank]);
  bool usable = side.is_usable();
  for (int i = row * side.pitch + threadIdx.x; i < (row + 1) * side.pitch; i += blockDim.x)
    side.product[i] = usable ? of_new * side.product[i] + of_old * side.basis[i] : side.basis[i];
}

// One block a side. From Y Yᵀ in `gram` it makes the new spectrum, and in `gram` the matrix that takes Y to W.
extern "C" __global__ void __launch_bounds__(1024) solve_subspaces(const Side* sides, double epsilon, double delta) {
  extern __shared__ double shared_workspace[];
  const Side& side = sides[blockIdx.x];
  int rank = side.rank, size = rank + rank % 2;
  if (!side.is_usable()) {
    for (int i = threadIdx.x; i < rank * rank; i += blockDim.x) side.gram[i] = i % (rank + 1) == 0;
    return;
  }
  float* matrix = side.workspace ? side.workspace : (float*)shared_workspace;
  float *vectors = matrix + size * size, *turns = vectors + size * size, largest = 1e-30f;
  int* order = (int*)(turns + size);
  double* values = (double*)(order + size);
  for (int i = threadIdx.x; i < rank; i += blockDim.x) largest = fmaxf(largest, side.gram[i * (rank + 1)]);
  largest = block_max(largest);
  for (int i = threadIdx.x; i < size * size; i += blockDim.x) {
    int row = max(i / size, i % size), column = min(i / size, i % size);
    matrix[i] = row < rank ? side.gram[row * rank + column] / largest : 0;
  }
  if (side.workspace)
    diagonalize(side.workspace, side.workspace + size * size, side.workspace + 2 * size * size, size);
  else  // named outright, for the compiler to use shared memory's own instructions
    diagonalize((float*)shared_workspace, (float*)shared_workspace + size * size, (float*)shared_workspace + 2 * size * size, size);

  double least = (1 - side.eta) * side.spectrum[rank], trace = side.trace(side.sum_of_d()), sum = 0;
  for (int i = threadIdx.x; i < rank; i += blockDim.x) {
    float eigenvalue = fmaxf(matrix[i * (size + 1)], 0);  // never NaN, so the places are a permutation
    int place = 0;
    for (int j = 0; j < rank; j++) {
      float other = fmaxf(matrix[j * (size + 1)], 0);
      place += other > eigenvalue || (other == eigenvalue && j < i);
    }
    order[place] = i;
    sum += values[place] = fmax(trace * sqrt((double)eigenvalue * largest), least);
  }
  double rho = (trace - block_sum(sum)) / (side.dim - rank), lowest = fmax(epsilon, delta * values[0]);
  for (int i = threadIdx.x; i <= rank; i += blockDim.x)
    side.spectrum[i] = fmax(i < rank ? values[i] - rho : rho, lowest);
  double sum_d = side.sum_of_d();
  for (int i = threadIdx.x; i < rank; i += blockDim.x)
    values[i] = side.length(i, sum_d) * trace / fmax(values[i], 1e-15 * trace);
  __syncthreads();
  for (int i = threadIdx.x; i < rank * rank; i += blockDim.x)
    side.gram[i] = vectors[order[i / rank] * size + i % rank] * values[i / rank];
}

// Scales a row to unit length, unless it has none, and returns the length that it had.
INLINE double normalize_row(float* row, int dim) {
  double squares = 0;
  for (int i = threadIdx.x; i < dim; i += blockDim.x) squares += (double)row[i] * row[i];
  double length = sqrt(block_sum(squares));
  for (int i = threadIdx.x; length > 0 && i < dim; i += blockDim.x) row[i] /= length;
  __syncthreads();
  return length;
}

// Gram-Schmidt. A row is projected again until little of it is lost, and one with no direction of its own
// starts again from noise. `gram` is scratch.
INLINE void orthonormalize(const Side& side) {
  for (int index = 0; index < side.rank; index++) {
    float* row = side.basis + index * side.pitch;
    double length = normalize_row(row, side.dim);
    bool lost = !(length > 0 && is_finite(length));
    for (int attempt = 0; attempt < 8; attempt++) {
      if (lost) {
        for (int i = threadIdx.x; i < side.dim; i += blockDim.x)
          row[i] = (int)mix_bits(mix_bits(8 * index + attempt + 1) + i) / 2147483648.f;
        normalize_row(row, side.dim);
      }
      for (int earlier = threadIdx.x / 32; earlier < index; earlier += blockDim.x / 32) {
        float dot = 0;
        for (int i = threadIdx.x % 32; i < side.dim; i += 32) dot += side.basis[earlier * side.pitch + i] * row[i];
        dot = warp_sum(dot);
        if (threadIdx.x % 32 == 0) side.gram[earlier] = dot;
      }
      __syncthreads();
      for (int i = threadIdx.x; i < side.dim; i += blockDim.x) {
        float along = 0;
        for (int earlier = 0; earlier < index; earlier++)
          along += side.gram[earlier] * side.basis[earlier * side.pitch + i];
        row[i] -= along;
      }
      length = normalize_row(row, side.dim);
      if (length > 0.5) break;
      lost = !(length > 1e-6);
    }
  }
}

// One block a side. It straightens W if `overlap` shows it bent. Then it drops the bits that the tensor
// cores would, so that H, W Wᵀ and the projections all come from the very same W.
extern "C" __global__ void __launch_bounds__(1024) settle_subspaces(
    const Side* sides, double tolerance, int dropped_bits) {
  extern __shared__ double lengths[];
  Side side = sides[blockIdx.x];
  if (!side.is_usable()) return;
  double sum_d = side.sum_of_d();
  for (int i = threadIdx.x; i < side.rank; i += blockDim.x) lengths[i] = side.length(i, sum_d);
  __syncthreads();
  int bent = 0;
  for (int i = threadIdx.x; i < side.rank * side.rank; i += blockDim.x) {
    int row = i / side.rank, column = i % side.rank;
    bent |= !(fabs(side.overlap[i] / (lengths[row] * lengths[column]) - (row == column)) <= tolerance);
  }
  bent = block_max(bent);
  if (bent) orthonormalize(side);
  if (!bent && !dropped_bits) return;
#pragma unroll 8
  for (int i = threadIdx.x; i < side.rank * side.pitch; i += blockDim.x) {
    float value = bent ? (float)lengths[i / side.pitch] * side.basis[i] : side.basis[i];
    side.basis[i] = dropped_bits ? drop_bits(value, dropped_bits) : value;
  }
}
