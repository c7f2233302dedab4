// The arguments of a kernel as Python passes them: plain tuples, which are cheap to make.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/tuple.h>

#include "array.h"

namespace crgnn {

template <class T>
struct Argument {
  using FromPython = T;
  static T take(T given) { return given; }
};

template <>
struct Argument<Array> {
  using FromPython = std::tuple<uintptr_t, int64_t, int64_t, int, int64_t>;
  static Array take(const FromPython& given) {
    const auto [address, rows, cols, dtype, gap] = given;
    return {reinterpret_cast<void*>(address), rows, cols, static_cast<DType>(dtype), gap};
  }
};

template <>
struct Argument<Csr> {
  using Part = Argument<Array>;
  using FromPython = std::tuple<Part::FromPython, Part::FromPython, Part::FromPython, int64_t>;
  static Csr take(const FromPython& given) {
    const auto& [indptr, indices, values, cols] = given;
    return {Part::take(indptr), Part::take(indices), Part::take(values), cols};
  }
};

template <>
struct Argument<PairLists> {
  using Part = Argument<Array>;
  using FromPython =
      std::tuple<Part::FromPython, Part::FromPython, Part::FromPython, Part::FromPython>;
  static PairLists take(const FromPython& given) {
    return std::apply([](const auto&... part) { return PairLists{Part::take(part)...}; }, given);
  }
};

template <class Result, class... Parameters>
auto from_python(Result (*kernel)(Parameters...)) {
  return [kernel](const typename Argument<Parameters>::FromPython&... given) {
    return kernel(Argument<Parameters>::take(given)...);
  };
}

}  // namespace crgnn
