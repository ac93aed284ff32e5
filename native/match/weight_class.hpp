#pragma once

#include <cstdint>
#include <cstring>

namespace topomap::match {

// The leading bits of a float are a cheap logarithm. These leave eight classes for each doubling.
constexpr int kBitsBelowClass = 20;
constexpr int32_t kWeightClasses = 1 << (31 - kBitsBelowClass);

/// Rises with the weight, which is not negative.
inline int32_t weight_class(float weight) {
    int32_t bits;
    std::memcpy(&bits, &weight, sizeof bits);
    return bits >> kBitsBelowClass;
}

inline float lightest_in(int32_t weight_class) {
    const int32_t bits = weight_class << kBitsBelowClass;
    float weight;
    std::memcpy(&weight, &bits, sizeof weight);
    return weight;
}

} // namespace topomap::match
