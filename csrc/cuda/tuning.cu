#include "cuda/tuning.h"

#include <stdexcept>

namespace crgnn::cuda::tuning {
namespace {

std::map<std::string, int64_t*> adjustable() {
  return {{"shortest_segment", &shortest_segment},
          {"hub_divisor", &hub_divisor},
          {"most_piece_values", &most_piece_values},
          {"most_group_blocks", &most_group_blocks},
          {"least_rows_per_thread", &least_rows_per_thread},
          {"most_column_blocks", &most_column_blocks},
          {"most_table_slots", &most_table_slots},
          {"tile_side", &tile_side}};
}

}  // namespace

std::map<std::string, int64_t> current() {
  std::map<std::string, int64_t> values{{"CRGNN_BLOCK", CRGNN_BLOCK},
                                        {"CRGNN_LEAST_THREADS", CRGNN_LEAST_THREADS},
                                        {"CRGNN_LOADS", CRGNN_LOADS}};
  for (const auto& [name, value] : adjustable()) values[name] = *value;
  return values;
}

void adjust(const std::string& name, int64_t value) {
  const auto values = adjustable();
  if (!values.count(name)) throw std::invalid_argument(name + " is no adjustable size");
  if (value < 1) throw std::invalid_argument(name + " must be at least 1");
  *values.at(name) = value;
}

}  // namespace crgnn::cuda::tuning
