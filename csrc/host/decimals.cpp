#include "host/decimals.h"

#include <array>
#include <charconv>
#include <cmath>

#include "cpu/chunks.h"

namespace crgnn::host {
namespace {

constexpr int64_t kValueWork = 64, kWordsAValue = 5;
// Any float32 needs at most nine digits, and rounding it to six gives any shorter form.
constexpr int kFewestDigits = 6, kMostDigits = 9;

double power_of_ten(int exponent) {
  constexpr int kReach = 60;
  static const auto powers = [] {
    std::array<double, 2 * kReach> table;
    for (int at = 0; at < 2 * kReach; ++at) table[at] = std::pow(10.0, at - kReach);
    return table;
  }();
  return powers[exponent + kReach];
}

int decimal_exponent(double size) {
  uint64_t bits;
  std::memcpy(&bits, &size, sizeof bits);
  const int lower = (int(bits >> 52) - 1023) * 1233 >> 12;  // 1233 / 4096 is log10(2).
  return lower + (size >= power_of_ten(lower + 1));
}

char* write_decimal(float value, char* out) {
  *out = '-', out += std::signbit(value);
  const double size = std::abs(value);
  if (size == 0) return *out = '0', out + 1;
  if (!std::isfinite(size)) return std::copy_n(std::isnan(size) ? "nan" : "inf", 3, out);

  // The value is whole / 10^places. Only with an exact power can a shorter form be tried.
  const int exponent = decimal_exponent(size);
  const bool plain = -7 < exponent && exponent < kFewestDigits;
  int places = kMostDigits - 1 - exponent;
  for (int digits = kMostDigits - 1; plain && digits >= kFewestDigits; --digits) {
    const double scale = power_of_ten(digits - 1 - exponent);
    const bool reads_back = float(int64_t(size * scale + 0.5) / scale) == float(size);
    places = reads_back ? digits - 1 - exponent : places;
  }
  uint32_t whole = size * power_of_ten(places) + 0.5;
  for (; whole % 10 == 0 && (places > 0 || !plain); whole /= 10) --places;

  char digits[16];
  const int count = std::to_chars(digits, digits + sizeof digits, whole).ptr - digits;
  const int before_point = plain ? count - places : 1;
  if (before_point <= 0) {
    std::memcpy(out, "0.000000", 8);
    std::memcpy(out + 2 - before_point, digits, kMostDigits);
    return out + 2 + places;
  }
  out = std::copy_n(digits, before_point, out);
  if (before_point < count)
    *out = '.', out = std::copy(digits + before_point, digits + count, out + 1);
  if (plain) return out;
  *out = 'e';
  return std::to_chars(out + 1, out + 4, count - 1 - places).ptr;
}

}  // namespace

void write_decimals(Array values, int separator, Array text, Array lengths) {
  const int64_t rows = values.rows, width = values.cols;
  const float* source = values.as<float>(rows * width);
  int32_t* words = text.as<int32_t>(rows * width * kWordsAValue);
  int64_t* sizes = lengths.as<int64_t>(rows);
  CRGNN_ISA::Chunks(rows, kValueWork * width).run([=](int64_t, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      char *start = reinterpret_cast<char*>(words + row * width * kWordsAValue), *out = start;
      for (int64_t column = 0; column < width; ++column) {
        *out = separator;
        out = write_decimal(source[row * width + column], out + 1);
      }
      sizes[row] = out - start;
    }
  });
}

}  // namespace crgnn::host
