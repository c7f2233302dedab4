// Parallel loops on torch's own threads, so that the process has one OpenMP runtime.
#pragma once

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

}  // namespace crgnn
