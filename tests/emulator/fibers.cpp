// Compiled without sanitizers, which do not expect the stack to change under them.
#include "fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = 256 << 10;

enum class State { finished, at_barrier, at_shuffle, at_vote, at_match };
using Place = void* [5];  // Where __builtin_setjmp notes how to go on.

struct Fiber {
  Place place;
  bool started;
  State state;
  uint64_t given, received;
  unsigned partner;
};

Fiber fibers[kMostThreads];
Place scheduler;
unsigned first_thread, lanes_run;  // Of the warp that is running.
const std::function<void()>* current_kernel;
std::minstd_rand generator;

[[noreturn]] void fail(const char* message) {
  std::fprintf(stderr, "CUDA emulator, block %u: %s\n", blockIdx.x, message);
  std::abort();
}

// swapcontext would make a system call at every switch.
[[noreturn, gnu::noipa]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[noreturn]] void run_next_lane();

// The others end with this call, so that a switch of fibers upsets the prediction of one return
// only.
[[gnu::noipa]] uint64_t pause(State state, uint64_t value = 0, unsigned partner = 0) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state, fiber.given = value, fiber.partner = partner;
  if (__builtin_setjmp(fiber.place) == 0) run_next_lane();
  return fibers[threadIdx.x].received;
}

void run_kernels() {
  while (true) {
    (*current_kernel)();
    pause(State::finished);
  }
}

void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = std::malloc(kStackBytes);
  // Stacks that all start at one place in a page would compete for a few lines of the cache.
  context.uc_stack.ss_size = kStackBytes - threadIdx.x % kWarp * 384;
  makecontext(&context, run_kernels, 0);
  setcontext(&context);
}

// Each lane hands over to the next, and the last to the scheduler.
void run_next_lane() {
  if (lanes_run == kWarp) jump(scheduler);
  threadIdx.x = first_thread ^ lanes_run++;
  Fiber& fiber = fibers[threadIdx.x];
  if (fiber.started) jump(fiber.place);
  fiber.started = true;
  start_fiber();
  std::abort();
}

[[gnu::noipa]] void resume_warp(unsigned first) {
  first_thread = first, lanes_run = 0;
  if (__builtin_setjmp(scheduler) == 0) run_next_lane();
}

bool all_alike(unsigned first, unsigned end) {
  const auto alike = [&](const Fiber& fiber) {
    return fiber.state == fibers[first].state;
  };
  return std::all_of(fibers + first, fibers + end, alike);
}

unsigned lanes_giving(const Fiber* warp, uint64_t value) {
  unsigned lanes = 0;
  for (unsigned lane = 0; lane < kWarp; ++lane)
    lanes |= unsigned{warp[lane].given == value} << lane;
  return lanes;
}

void run_warp_to_barrier(unsigned first) {
  const unsigned order = generator() % kWarp;
  while (true) {
    resume_warp(first + order);
    if (!all_alike(first, first + kWarp)) fail("a part of a warp missed a shuffle or a barrier");
    const State state = fibers[first].state;
    if (state == State::finished || state == State::at_barrier) return;
    Fiber* const warp = fibers + first;
    const unsigned votes = state == State::at_vote ? lanes_giving(warp, true) : 0;
    for (Fiber* own = warp; own < warp + kWarp; ++own) {
      if (state == State::at_shuffle) {
        own->received = warp[own->partner].given;
      } else {
        own->received = state == State::at_vote ? votes : lanes_giving(warp, own->given);
      }
    }
  }
}

std::vector<unsigned> shuffled(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  return order;
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  if (threads % kWarp != 0) fail("blocks must be whole warps");
  current_kernel = &kernel;
  gridDim.x = blocks;
  blocks_run += blocks;
  for (const unsigned block : shuffled(blocks)) {
    blockIdx.x = block;
    do {
      for (const unsigned warp : shuffled(threads / kWarp)) run_warp_to_barrier(warp * kWarp);
      if (!all_alike(0, threads)) fail("a part of a block missed a barrier");
    } while (fibers[0].state == State::at_barrier);
  }
}

void wait_for_block() { pause(State::at_barrier); }

uint64_t exchange(unsigned mask, uint64_t value, unsigned lane) {
  if (mask != ~0u || lane >= kWarp) fail("shuffles must span one whole warp");
  return pause(State::at_shuffle, value, lane);
}

uint64_t vote(unsigned mask, bool value) {
  if (mask != ~0u) fail("votes must span one whole warp");
  return pause(State::at_vote, value);
}

uint64_t match(unsigned mask, uint64_t value) {
  if (mask != ~0u) fail("matches must span one whole warp");
  return pause(State::at_match, value);
}

}  // namespace emulator
