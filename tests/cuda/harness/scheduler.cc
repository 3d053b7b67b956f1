// Runs a launch on the host: one block at a time, and one fiber for each of its threads.
// A warp runs as far ahead of the others as barriers allow, which exposes a missing one.
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include "emulator.h"

Index threadIdx, blockIdx, blockDim, gridDim;
char* emulator_dynamic_shared;

namespace {

enum State { READY, AT_BARRIER, AT_SHUFFLE, DONE };
enum Result { OK, DIVERGENT_BARRIER, DIVERGENT_SHUFFLE };

struct Fiber {
  jmp_buf resume;
  Index index;
  State state;
  int line, turn;
  bool started;
  unsigned long long offered[2];  // by turns, so that a lane may offer again before all have read
};

Fiber fibers[1024];
char stacks[1024][(1 << 15) + 64];
jmp_buf scheduler;
int current;
unsigned long long blocks_run;
void (*kernel)(void**);
void** arguments;

void pause(State state) {
  fibers[current].state = state;
  if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    kernel(arguments);
    pause(DONE);
  }
}

// A context is made once a fiber. After that, jumps switch without the system call that contexts make.
__attribute__((noinline)) void resume(int thread) {
  current = thread;
  threadIdx = fibers[thread].index;
  if (_setjmp(scheduler)) return;
  if (fibers[current].started) _longjmp(fibers[current].resume, 1);
  fibers[current].started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[current];
  context.uc_stack.ss_size = sizeof stacks[0];
  makecontext(&context, serve, 0);
  setcontext(&context);
}

Result run_warp(int first, int lanes, bool reverse) {
  for (;;) {
    int shuffling = 0;
    for (int i = 0; i < lanes; i++) {
      int thread = first + (reverse ? lanes - 1 - i : i);
      if (fibers[thread].state == READY) resume(thread);
      shuffling += fibers[thread].state == AT_SHUFFLE;
    }
    if (!shuffling) return OK;
    if (shuffling != 32) return DIVERGENT_SHUFFLE;
    for (int i = 0; i < lanes; i++) fibers[first + i].state = READY;
  }
}

Result run_block(int threads, bool reverse) {
  int warps = (threads + 31) / 32;
  for (int thread = 0; thread < threads; thread++) fibers[thread].turn = 0;
  do {
    for (int thread = 0; thread < threads; thread++) fibers[thread].state = READY;
    for (int i = 0; i < warps; i++) {
      int first = 32 * (reverse ? warps - 1 - i : i);
      if (Result result = run_warp(first, min(32, threads - first), reverse)) return result;
    }
    for (int thread = 1; thread < threads; thread++) {
      const Fiber &own = fibers[thread], &first = fibers[0];
      if (own.state != first.state || (own.state == AT_BARRIER && own.line != first.line))
        return DIVERGENT_BARRIER;
    }
  } while (fibers[0].state != DONE);
  return OK;
}

Index unflatten(unsigned position, Index size) {
  return {position % size.x, position / size.x % size.y, position / size.x / size.y};
}

}  // namespace

void emulator_barrier(int line) {
  fibers[current].line = line;
  pause(AT_BARRIER);
}

int emulator_lane() { return current % 32; }

unsigned long long emulator_exchange(unsigned mask, unsigned long long bits, int source_lane) {
  if (mask != ~0u) __builtin_trap();  // only whole warps are emulated
  int turn = fibers[current].turn ^= 1;
  fibers[current].offered[turn] = bits;
  pause(AT_SHUFFLE);
  return fibers[current / 32 * 32 + source_lane].offered[turn];
}

void emulator_poison(void* shared, size_t size, unsigned long long* last_block) {
  if (*last_block != blocks_run) memset(shared, 0xff, size);
  *last_block = blocks_run;
}

// An abort makes pytest show the Python line that made the launch.
extern "C" const char* __ubsan_default_options() { return "abort_on_error=1"; }

extern "C" int run_launch(
    void (*entry)(void**), void** values, const Index* sizes, char* shared, int shared_bytes, int reverse) {
  kernel = entry, arguments = values, gridDim = sizes[0], blockDim = sizes[1];
  emulator_dynamic_shared = shared;
  int threads = blockDim.x * blockDim.y * blockDim.z, blocks = gridDim.x * gridDim.y * gridDim.z;
  for (int thread = 0; thread < threads; thread++) fibers[thread].index = unflatten(thread, blockDim);
  for (int block = 0; block < blocks; block++) {
    blockIdx = unflatten(reverse ? blocks - 1 - block : block, gridDim);
    blocks_run++;
    memset(shared, 0xff, shared_bytes);
    if (Result result = run_block(threads, reverse)) {
      for (Fiber& fiber : fibers) fiber.started = false;  // they are stuck inside the kernel
      return result;
    }
  }
  return OK;
}
