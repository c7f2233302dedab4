// Parallel loops on torch's own threads, so that the process has one OpenMP runtime.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace crgnn {

// Takes the addresses of torch_parallel_for and torch_get_num_threads, from torch's stable C API.
void use_thread_pool(uintptr_t parallel_for, uintptr_t get_num_threads);

int64_t thread_count();

// Runs task(0) … task(count - 1), each on whichever thread is free, and rethrows a task's
// exception.
void run_tasks(int64_t count, void (*task)(int64_t, const void*), const void* context);

template <class Task>
void parallel_tasks(int64_t count, const Task& task) {
  const auto call = [](int64_t index, const void* context) {
    (*static_cast<const Task*>(context))(index);
  };
  run_tasks(count, call, &task);
}

// For tasks of unknown cost that need large working memory. Each thread calls start() once, and
// runs what that returns on one task after another.
template <class Start>
void parallel_workers(int64_t count, const Start& start) {
  std::atomic<int64_t> next{0};
  parallel_tasks(std::min(count, thread_count()), [&](int64_t) {
    auto worker = start();
    for (int64_t index; (index = next++) < count;) worker(index);
  });
}

}  // namespace crgnn
