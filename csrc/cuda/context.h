// The CUDA back end: the kernels of kernels.h, each with a Context as its first argument.
//
// A kernel queues its work on the context's stream and returns. None waits for the device or reads
// its memory, so all of them can be captured in a CUDA graph. A bad index therefore cannot throw:
// the kernel steps around it and leaves a Fault for raise_fault().
#pragma once

#include <functional>
#include <tuple>
#include <vector>

#include "kernels.h"

namespace crgnn::cuda {

struct Fault;

// The methods of Workspace in crgnn/ops/_workspace.py.
using Allocate = std::function<uintptr_t(int64_t bytes)>;
using Recall = std::function<std::tuple<uintptr_t, bool>(int64_t tag, int64_t bytes)>;
using Operand = std::tuple<uintptr_t, int64_t, int64_t, bool>;
using Multiply = std::function<void(Operand a, Operand b, Operand out, bool wide, bool accumulate)>;

// A row-major matrix in an argument of the kernel or in its scratch memory, or its transpose.
template <class A>
struct Dense {
  const A* data;
  int64_t rows, cols;  // As it is stored.
  bool transposed = false;

  Dense transpose() const { return {data, rows, cols, !transposed}; }
  Operand operand() const { return {reinterpret_cast<uintptr_t>(data), rows, cols, transposed}; }
};

template <class T>
struct Kept {
  T* data;
  bool filled;
};

class Context {
 public:
  // Makes the device current, and leaves it so.
  Context(int device, uintptr_t stream, Allocate allocate, Recall recall, Multiply multiply);

  // Device memory, aligned to 16 bytes, that is the kernel's until its queued work is done.
  template <class T>
  T* scratch(int64_t count) const {
    return reinterpret_cast<T*>(allocate_(count * sizeof(T)));
  }

  // As scratch(), but it stays with the kernel's first argument, a Csr. Unless it is filled
  // already, the kernel must fill it with values that depend only on that matrix's indptr and on
  // the tag.
  template <class T>
  Kept<T> kept(int64_t tag, int64_t count) const {
    const auto [address, filled] = recall_(tag, count * sizeof(T));
    return {reinterpret_cast<T*>(address), filled};
  }

  // Queues out = a · b, or out += a · b. torch hands that to cuBLAS.
  template <class A>
  void multiply(const Dense<A>& a, const Dense<A>& b, A* out, bool accumulate = false) const {
    const Dense<A> result{out, a.transposed ? a.cols : a.rows, b.transposed ? b.rows : b.cols};
    multiply_(a.operand(), b.operand(), result.operand(), std::is_same_v<A, double>, accumulate);
  }

  void* stream;
  Fault* fault;

 private:
  Allocate allocate_;
  Recall recall_;
  Multiply multiply_;
};

// Waits for the stream, then throws and clears the device's first fault, if it has one.
void raise_fault(const Context& context);

// Throws unless the driver accepts this build and it has code that the device runs.
void probe(const Context& context);

// The compute capabilities that were compiled, such as 75.
std::vector<int> architectures();

template <class Signature>
struct WithContext;
template <class... Arguments>
struct WithContext<void(Arguments...)> {
  using type = void(const Context&, Arguments...);
};

#define CRGNN_DECLARE(Signature, name) WithContext<Signature>::type name;
CRGNN_KERNELS(CRGNN_DECLARE)
#undef CRGNN_DECLARE

}  // namespace crgnn::cuda
