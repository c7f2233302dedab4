#include "threads.h"

#include <atomic>
#include <exception>
#include <stdexcept>

namespace crgnn {
namespace {

using ParallelFor = int32_t(int64_t begin, int64_t end, int64_t grain,
                            void (*body)(int64_t, int64_t, void*), void* context);
using GetNumThreads = int32_t(uint32_t* count);

ParallelFor* torch_parallel_for = nullptr;
GetNumThreads* torch_get_num_threads = nullptr;

struct Queue {
  int64_t count;
  void (*task)(int64_t, const void*);
  const void* context;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};
};

// torch hands each thread a fixed range. Ignoring it and sharing a counter balances the load.
void drain(int64_t, int64_t, void* shared) {
  Queue& queue = *static_cast<Queue*>(shared);
  try {
    for (int64_t index; !queue.failed && (index = queue.next++) < queue.count;) {
      queue.task(index, queue.context);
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
  Queue queue{count, task, context};
  if (count <= 1) {
    drain(0, count, &queue);
  } else if (!torch_parallel_for || torch_parallel_for(0, count, 1, drain, &queue) != 0) {
    throw std::runtime_error("torch's thread pool is not available");
  }
  if (queue.error) std::rethrow_exception(queue.error);
}

}  // namespace crgnn
