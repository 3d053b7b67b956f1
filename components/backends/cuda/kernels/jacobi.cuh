// The eigenpairs of a small symmetric matrix by one block, with Jacobi rotations.
// It is all float32, in which any card is fast and rank 80 fits in 64 KB of shared memory.
// A round rotates size / 2 disjoint pairs of indexes at once, and a sweep of rounds meets every pair.

#define MAX_SWEEPS 30

struct Pair {
  int p, q;
};

// A round-robin tournament: the last index stays put, and the others go round it.
INLINE Pair pair_of(int seat, int round, int size) {
  int circle = size - 1, p = round + seat, q = round - seat;
  return {p < circle ? p : p - circle, seat == 0 ? circle : q < 0 ? q + circle : q};
}

INLINE void rotate(float& first, float& second, float cosine, float sine) {
  float before = first;
  first = cosine * before - sine * second, second = sine * before + cosine * second;
}

// `size` is even, and no element exceeds 1. The eigenvalues end on the diagonal of `matrix`, and the eigenvectors as the rows of
// `vectors`. `turns` has room for `size` values.
INLINE void diagonalize(float* matrix, float* vectors, float* turns, int size) {
  int half = size / 2;
  float *cosines = turns, *sines = turns + half;
  for (int i = threadIdx.x; i < size * size; i += blockDim.x) vectors[i] = i % (size + 1) == 0;
  __syncthreads();
  for (int sweep = 0, turned = 1; turned && sweep < MAX_SWEEPS; sweep++) {
    turned = 0;
    for (int round = 0; round < size - 1; round++) {
      for (int seat = threadIdx.x; seat < half; seat += blockDim.x) {
        auto [p, q] = pair_of(seat, round, size);
        float off = matrix[p * size + q], first = matrix[p * size + p], second = matrix[q * size + q];
        float tangent = 0;
        // Judged against its own diagonal, so that small eigenvalues come out as exact as large ones.
        if (fabsf(off) > 2e-7f * sqrtf(fabsf(first)) * sqrtf(fabsf(second)) + 1e-18f) {
          float slope = (second - first) / (2 * off);
          tangent = 1 / (slope + copysignf(sqrtf(slope * slope + 1), slope));
          turned = 1;
        }
        float cosine = 1 / sqrtf(1 + tangent * tangent);
        cosines[seat] = cosine, sines[seat] = tangent * cosine;
      }
      __syncthreads();
      for (int item = threadIdx.x; item < half * half; item += blockDim.x) {
        int i = item / half, j = item % half;
        if (sines[i] == 0 && sines[j] == 0) continue;
        Pair rows = pair_of(i, round, size), columns = pair_of(j, round, size);
        float *upper = matrix + rows.p * size, *lower = matrix + rows.q * size;
        float a = upper[columns.p], b = upper[columns.q], c = lower[columns.p], d = lower[columns.q];
        rotate(a, c, cosines[i], sines[i]), rotate(b, d, cosines[i], sines[i]);
        rotate(a, b, cosines[j], sines[j]), rotate(c, d, cosines[j], sines[j]);
        upper[columns.p] = a, upper[columns.q] = i == j ? 0 : b;
        lower[columns.p] = i == j ? 0 : c, lower[columns.q] = d;
        if (sines[i] == 0) continue;
        for (int k = j; k < size; k += half)
          rotate(vectors[rows.p * size + k], vectors[rows.q * size + k], cosines[i], sines[i]);
      }
      __syncthreads();
    }
    turned = block_max(turned);
  }
}
