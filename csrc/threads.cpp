#include "threads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <stdexcept>
#include <vector>

namespace crgnn {
namespace {

using ParallelFor = int32_t(int64_t begin, int64_t end, int64_t grain,
                            void (*body)(int64_t, int64_t, void*), void* context);
using GetNumThreads = int32_t(uint32_t* count);

ParallelFor* torch_parallel_for = nullptr;
GetNumThreads* torch_get_num_threads = nullptr;

// A thread's own run of tasks, on a cache line of its own.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

struct Queue {
  std::vector<Share> shares;
  void (*task)(int64_t, const void*);
  const void* context;
  std::atomic<bool> failed{false};
  std::exception_ptr error{};
};

// A thread starts on the same rows in every kernel, which its cache may still hold, and then helps
// the others.
void drain(int64_t own, int64_t, void* shared) {
  Queue& queue = *static_cast<Queue*>(shared);
  try {
    for (size_t turn = 0; turn < queue.shares.size(); ++turn) {
      Share& share = queue.shares[(own + turn) % queue.shares.size()];
      for (int64_t index;
           !queue.failed && share.next < share.end && (index = share.next++) < share.end;) {
        queue.task(index, queue.context);
      }
    }
  } catch (...) {
    if (!queue.failed.exchange(true)) queue.error = std::current_exception();
  }
}

}  // namespace

void use_thread_pool(uintptr_t parallel_for, uintptr_t get_num_threads) {
  torch_parallel_for = reinterpret_cast<ParallelFor*>(parallel_for);
  torch_get_num_threads = reinterpret_cast<GetNumThreads*>(get_num_threads);
}

int64_t thread_count() {
  uint32_t count = 0;
  if (!torch_get_num_threads || torch_get_num_threads(&count) != 0) {
    throw std::runtime_error("torch's thread pool is not available");
  }
  return count;
}

void run_tasks(int64_t count, void (*task)(int64_t, const void*), const void* context) {
  if (count == 1) task(0, context);
  if (count <= 1) return;
  const int64_t threads = std::min(count, thread_count());
  Queue queue{std::vector<Share>(threads), task, context};
  for (int64_t at = 0; at < threads; ++at) {
    queue.shares[at].next = count * at / threads;
    queue.shares[at].end = count * (at + 1) / threads;
  }
  if (torch_parallel_for(0, threads, 1, drain, &queue) != 0) {
    throw std::runtime_error("torch's thread pool is not available");
  }
  if (queue.error) std::rethrow_exception(queue.error);
}

}  // namespace crgnn
