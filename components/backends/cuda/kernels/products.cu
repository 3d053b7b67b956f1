// Many small products and copies of different shapes in one launch. The arithmetic is float32.

#define TILE 64   // of the result, for a block of 256 threads
#define DEPTH 16  // of the inner dimension, at a time
#define SIDE 4    // of the square of results that a thread makes

struct alignas(16) Quad {
  float values[SIDE];
};

#define EACH_OF_QUAD(i) _Pragma("unroll") for (int i = 0; i < SIDE; i++)

// c = alpha a b + beta c, for one tile. The distances are in elements.
struct Tile {
  float* c;
  const act_t *a, *b;
  int rows, columns, inner;
  int c_down, a_down, a_across, b_down, b_across;
  float alpha, beta;
};

// A thread's share of an operand. Neighbouring threads go along whichever axis is contiguous.
struct Reader {
  const act_t* source;
  int outer, inner, outer_gap, inner_gap, outer_size, inner_size, outer_step, inner_step;
  float values[4];

  INLINE Reader(const act_t* source, int outer_size, int inner_size, int outer_step, int inner_step)
      : source(source), outer_size(outer_size), inner_size(inner_size), outer_step(outer_step), inner_step(inner_step) {
    bool along_inner = inner_step == 1;
    outer = along_inner ? threadIdx.x / DEPTH : threadIdx.x % TILE;
    inner = along_inner ? threadIdx.x % DEPTH : threadIdx.x / TILE;
    outer_gap = along_inner ? TILE / 4 : 0, inner_gap = along_inner ? 0 : DEPTH / 4;
  }

  INLINE void fetch(int start) {
#pragma unroll
    for (int n = 0; n < 4; n++) {
      int i = outer + n * outer_gap, k = start + inner + n * inner_gap;
      values[n] = i < outer_size && k < inner_size ? widen(source[i * outer_step + k * inner_step]) : 0;
    }
  }

  INLINE void share(Quad (&panel)[DEPTH][TILE / SIDE + 1]) const {
#pragma unroll
    for (int n = 0; n < 4; n++) {
      int i = outer + n * outer_gap;
      panel[inner + n * inner_gap][i / SIDE].values[i % SIDE] = values[n];
    }
  }
};

// The next panels are fetched while these are multiplied.
extern "C" __global__ void __launch_bounds__(256) multiply_tiles(const Tile* tiles) {
  __shared__ Quad panels[2][DEPTH][TILE / SIDE + 1];
  Tile tile = tiles[blockIdx.x];
  Reader a(tile.a, tile.rows, tile.inner, tile.a_down, tile.a_across);
  Reader b(tile.b, tile.columns, tile.inner, tile.b_across, tile.b_down);
  int down = threadIdx.x / (TILE / SIDE), across = threadIdx.x % (TILE / SIDE);
  bool inside = SIDE * down < tile.rows && SIDE * across < tile.columns;
  float sums[SIDE][SIDE] = {};
  a.fetch(0), b.fetch(0);
  for (int start = 0; start < tile.inner; start += DEPTH) {
    a.share(panels[0]), b.share(panels[1]);
    __syncthreads();
    a.fetch(start + DEPTH), b.fetch(start + DEPTH);
    if (inside) {
#pragma unroll
      for (int k = 0; k < DEPTH; k++) {
        Quad left = panels[0][k][down], right = panels[1][k][across];
        EACH_OF_QUAD(i) EACH_OF_QUAD(j) sums[i][j] += left.values[i] * right.values[j];
      }
    }
    __syncthreads();  // the panels are about to be overwritten
  }
  EACH_OF_QUAD(i) EACH_OF_QUAD(j) {
    int row = SIDE * down + i, column = SIDE * across + j;
    if (row >= tile.rows || column >= tile.columns) continue;
    float& result = tile.c[row * tile.c_down + column];
    result = tile.alpha * sums[i][j] + (tile.beta ? tile.beta * result : 0);
  }
}

struct Copy {
  act_t* target;
  const float* source;
  int rows, columns;
  int target_down, target_across, source_down, source_across;
};

// Through shared memory, so that a transposed source is read along its own rows.
extern "C" __global__ void __launch_bounds__(256) copy_tiles(const Copy* copies) {
  __shared__ float tile[TILE][TILE + 1];
  Copy copy = copies[blockIdx.x];
  int lane = threadIdx.x % TILE;
#pragma unroll 8
  for (int line = threadIdx.x / TILE; line < TILE; line += 256 / TILE) {
    int row = copy.source_across == 1 ? line : lane, column = line + lane - row;
    if (row < copy.rows && column < copy.columns)
      tile[row][column] = copy.source[row * copy.source_down + column * copy.source_across];
  }
  __syncthreads();
  for (int row = threadIdx.x / TILE; row < copy.rows && lane < copy.columns; row += 256 / TILE)
    put(copy.target[row * copy.target_down + lane * copy.target_across], tile[row][lane]);
}
