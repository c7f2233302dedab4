// Only what the oldest supported toolkit has on every architecture.
#pragma once

struct __nv_bfloat16_raw {
  unsigned short x;
};

class __nv_bfloat16 {
 public:
  __nv_bfloat16(__nv_bfloat16_raw raw) : raw_(raw) {}
  operator __nv_bfloat16_raw() const { return raw_; }

 private:
  __nv_bfloat16_raw raw_;
};

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  if (value != value) return __nv_bfloat16_raw{0x7fff};
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  return __nv_bfloat16_raw{static_cast<unsigned short>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
