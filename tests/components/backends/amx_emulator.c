// Runs the AMX instructions that Descant uses on a processor without them, from the signal that each raises.
// It decodes the real machine code, and aborts where Intel's manual has a fault.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
static const int REGISTERS[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

static __thread struct { uint8_t palette, reserved[15]; uint16_t bytes[16]; uint8_t rows[16]; } shapes;
static __thread union { float floats[16]; uint16_t halves[32]; } tiles[8][16];
long products;

static float widen(uint16_t half) {
  union { uint32_t bits; float value; } both = {(uint32_t)half << 16};
  return both.value;
}

static void multiply(int c, int a, int b) {
  if (c == a || c == b || a == b || shapes.rows[c] != shapes.rows[a] || shapes.bytes[c] != shapes.bytes[b] ||
      shapes.bytes[a] != 4 * shapes.rows[b])
    abort();
  for (int m = 0; m < shapes.rows[c]; m++)
    for (int k = 0; k < shapes.bytes[a] / 4; k++)
      for (int n = 0; n < shapes.bytes[c] / 4; n++)
        for (int half = 0; half < 2; half++)
          tiles[c][m].floats[n] += widen(tiles[a][m].halves[2 * k + half]) * widen(tiles[b][k].halves[2 * n + half]);
  products++;
}

static void step(int signal, siginfo_t* info, void* context) {
  greg_t* saved = ((ucontext_t*)context)->uc_mcontext.gregs;
  uint8_t *code = (uint8_t*)saved[REG_RIP], *next = code + 5;
  if (code[0] != 0xc4 || (code[1] & 31) != 2) abort();
  int prefix = code[2] & 3, opcode = code[3], mode = code[4] >> 6, tile = code[4] >> 3 & 7, base = code[4] & 7;
  char* address = 0;
  long stride = 0;
  if (mode != 3) {
    if (base == 4) {
      int index = (*next >> 3 & 7) | (code[1] & 64 ? 0 : 8);
      stride = index == 4 ? 0 : saved[REGISTERS[index]] << (*next >> 6);
      base = *next++ & 7;
    }
    address = (char*)saved[REGISTERS[base | (code[1] & 32 ? 0 : 8)]] + (mode ? (int8_t)*next++ : 0);
    if (mode == 2) abort();
  }
  if (opcode == 0x49 && prefix == NO_PREFIX) {  // ldtilecfg, or tilerelease
    address ? memcpy(&shapes, address, 64) : memset(&shapes, 0, 64);
    memset(tiles, 0, sizeof tiles);
  } else if (shapes.palette != 1 || !shapes.rows[tile] || shapes.rows[tile] > 16 || shapes.bytes[tile] > 64) {
    abort();
  } else if (opcode == 0x49 && prefix == PREFIX_F2) {
    memset(tiles[tile], 0, sizeof tiles[tile]);
  } else if (opcode == 0x4b && (prefix == PREFIX_F2 || prefix == PREFIX_66)) {
    for (int row = 0; row < shapes.rows[tile]; row++) memcpy(&tiles[tile][row], address + row * stride, shapes.bytes[tile]);
  } else if (opcode == 0x4b && prefix == PREFIX_F3) {
    for (int row = 0; row < shapes.rows[tile]; row++) memcpy(address + row * stride, &tiles[tile][row], shapes.bytes[tile]);
  } else if (opcode == 0x5c && prefix == PREFIX_F3) {
    multiply(tile, base, ~code[2] >> 3 & 15);
  } else {
    abort();
  }
  saved[REG_RIP] = (greg_t)next;
}

void install(void) { sigaction(SIGILL, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO}, 0); }
