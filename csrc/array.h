// The arguments of a kernel: memory that Python owns, with its size and type.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "inline.h"

namespace crgnn {

// crgnn/ops/_arguments.py numbers the types in this order.
enum class DType { absent, float32, float64, float16, bfloat16, int32, int64 };

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
inline constexpr DType kDType = DType::absent;
template <>
inline constexpr DType kDType<float> = DType::float32;
template <>
inline constexpr DType kDType<double> = DType::float64;
template <>
inline constexpr DType kDType<Half> = DType::float16;
template <>
inline constexpr DType kDType<BFloat16> = DType::bfloat16;
template <>
inline constexpr DType kDType<int32_t> = DType::int32;
template <>
inline constexpr DType kDType<int64_t> = DType::int64;

// The type in which values stored as T are summed.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Some columns of a row-major matrix.
template <class T>
struct Window {
  T* data;  // Null if absent.
  int64_t stride;

  CRGNN_INLINE T* row(int64_t index) const { return data + index * stride; }
};

// A row-major matrix; a vector has one column. Kernels reach the memory through as() and window()
// alone, so a wrong size or type is an exception, never a stray access.
struct Array {
  void* data;
  int64_t rows;
  int64_t cols;
  DType dtype;
  int64_t gap = 0;  // Values between the end of a row and the start of the next.

  bool present() const { return dtype != DType::absent; }

  template <class T>
  T* as(int64_t count) const {
    require(dtype == kDType<T> && rows * cols == count && gap == 0);
    return static_cast<T*>(data);
  }

  template <class T>
  T* optional(int64_t count) const {
    return present() ? as<T>(count) : nullptr;
  }

  template <class T>
  Window<T> window(int64_t height, int64_t width) const {
    require(dtype == kDType<T> && rows == height && cols == width);
    return {static_cast<T*>(data), cols + gap};
  }

  template <class T>
  Window<T> optional_window(int64_t height, int64_t width) const {
    return present() ? window<T>(height, width) : Window<T>{};
  }

  static void require(bool fits) {
    if (!fits)
      throw std::invalid_argument("a kernel was given a tensor of the wrong size or dtype");
  }
};

// Column ids are 32-bit; offsets, here and into every dense operand, are 64-bit.
struct Csr {
  Array indptr;   // int64, rows + 1
  Array indices;  // int32, ascending within a row
  Array values;   // Acc; absent for kernels that read the pattern alone
  int64_t cols;

  bool present() const { return indptr.present(); }
};

// The int64 row numbers of a pair loss. Each has a row for every pair.
struct PairLists {
  Array anchors, positives;
  Array negatives;         // K columns
  Array negative_anchors;  // may be absent
};

// Calls body with a value of the storage type that dtype names.
template <class Body>
void with_storage_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::float32:
      return body(float{});
    case DType::float64:
      return body(double{});
    case DType::float16:
      return body(Half{});
    case DType::bfloat16:
      return body(BFloat16{});
    default:
      throw std::invalid_argument("a kernel was given a tensor that is not floating point");
  }
}

}  // namespace crgnn
