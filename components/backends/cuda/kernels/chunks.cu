// Decodes chunks of CompressedMatrix features into a (time, batch, dim) minibatch. chunks.py packs them.
// The intrinsics forbid fused multiply-adds, so the values are the host decoder's, bit for bit.

enum { BY_COLUMN, TWO_BYTE, ONE_BYTE };

struct Chunk {
  int format;
  int rows;       // that were packed
  int first_row;  // among those; it may lie outside them, where the edge repeats
  int body;       // bytes from the start of the buffer
  float lowest, span;
};

INLINE float along(float start, float end, int steps, double width) {
  return __dadd_rn(start, __dmul_rn(__fmul_rn(end - start, steps), width));
}

INLINE float decode(const Chunk& chunk, const unsigned char* body, int row, int column, int dim) {
  const unsigned short* words = (const unsigned short*)body;
  if (chunk.format != BY_COLUMN) {
    bool wide = chunk.format == TWO_BYTE;
    float step = chunk.span * (wide ? 1.0 / 65535 : 1.0 / 255);
    return __fadd_rn(chunk.lowest, __fmul_rn(wide ? words[row * dim + column] : body[row * dim + column], step));
  }
  int code = body[8 * dim + column * chunk.rows + row], quartile = (code > 64) + (code > 192);
  float step = __fmul_rn(chunk.span, (float)(1.0 / 65535));
  float start = __fadd_rn(chunk.lowest, __fmul_rn(step, words[4 * column + quartile]));
  float end = __fadd_rn(chunk.lowest, __fmul_rn(step, words[4 * column + quartile + 1]));
  if (quartile == 0) return along(start, end, code, 1.0 / 64);
  return quartile == 1 ? along(start, end, code - 64, 1.0 / 128) : along(start, end, code - 192, 1.0 / 63);
}

// `packed` holds the chunks' headers, the scales, the offsets, and then the bodies.
extern "C" __global__ void decode_chunks(const unsigned char* packed, int times, int batch, int dim, float* target) {
  long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= (long long)times * batch * dim) return;
  int time = index / (batch * dim), cell = index % (batch * dim);
  Chunk chunk = ((const Chunk*)packed)[cell / dim];
  const float *scales = (const float*)(packed + batch * sizeof(Chunk)), *offsets = scales + batch * dim;
  int row = min(max(chunk.first_row + time, 0), chunk.rows - 1);
  float value = decode(chunk, packed + chunk.body, row, cell % dim, dim);
  target[index] = __fadd_rn(__fmul_rn(value, scales[cell]), offsets[cell]);
}
