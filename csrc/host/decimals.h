// Vectors as text. A general formatter would take longer over this than the whole of training.
#pragma once

#include "array.h"

namespace crgnn::host {

// Writes each row of a float32 matrix as ASCII to that row of `text`, and its number of bytes to
// `lengths`. Each value follows a separator, and reads back as the same float32. `text` is int32,
// with five columns for each value.
void write_decimals(Array values, int separator, Array text, Array lengths);

}  // namespace crgnn::host
