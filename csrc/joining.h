// The arithmetic of JoinForward and JoinBackward for one row, given its parts' sums.
#pragma once

#include <cmath>

#include "array.h"

namespace crgnn {

inline constexpr int kParts = 3;

// Part p of a row has the columns from at[p] up to at[p + 1].
struct Cuts {
  int64_t at[kParts + 1];

  Cuts(int64_t second, int64_t third, int64_t width) : at{0, second, third, width} {
    Array::require(0 <= second && second <= third && third <= width);
  }
};

template <class A>
class Joined {
 public:
  // squares has the squared norm of each part.
  CRGNN_INLINE Joined(const A* squares, const A* lengths, bool unit) : last_(lengths[kParts]) {
    A total = last_ * last_;
    for (int p = 0; p < kParts; ++p) {
      squares_[p] = squares[p];
      inverses_[p] = inverse_norm(squares[p]);
      scales_[p] = lengths[p] * inverses_[p];
      total += scales_[p] * scales_[p] * squares[p];
    }
    overall_ = unit ? inverse_norm(total) : 1;
    projects_ = unit && total > kLeastSquare;
  }

  CRGNN_INLINE A factor(int part) const { return scales_[part] * overall_; }
  CRGNN_INLINE A last_column() const { return last_ * overall_; }

  // dots has each part's product with its incoming gradient g. The part's own gradient is then
  // factor(p) · g + along[p] · x.
  CRGNN_INLINE void backward(const A* dots, A grad_last, A* along, A* grad_lengths) const {
    A radial = grad_last * last_;
    for (int p = 0; p < kParts; ++p) radial += scales_[p] * dots[p];
    radial = projects_ ? radial * overall_ * overall_ : 0;
    for (int p = 0; p < kParts; ++p) {
      const A of_length = (dots[p] - radial * scales_[p] * squares_[p]) * overall_ * inverses_[p];
      const A of_norm = squares_[p] > kLeastSquare ? of_length * inverses_[p] : 0;
      along[p] = -scales_[p] * (radial * factor(p) + of_norm);
      grad_lengths[p] = of_length;
    }
    grad_lengths[kParts] = (grad_last - radial * last_) * overall_;
  }

 private:
  static constexpr A kLeastSquare = 1e-10;

  CRGNN_INLINE static A inverse_norm(A square) {
    return 1 / std::sqrt(square < kLeastSquare ? A{kLeastSquare} : square);
  }

  A squares_[kParts], inverses_[kParts], scales_[kParts], last_, overall_;
  bool projects_;
};

}  // namespace crgnn
