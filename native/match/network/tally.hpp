// Sums by index that are cheap to list and to clear when few indexes are in use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace topomap::match::network {

class Tally {
public:
    explicit Tally(size_t size) : sums_(size), listed_(size) {}

    void add(int index, double amount) {
        if (listed_[index] == 0) {
            listed_[index] = 1;
            used_.push_back(index);
        }
        sums_[index] += amount;
    }

    double operator[](int index) const { return sums_[index]; }

    /// In order of first use. An `add` may move this list.
    const std::vector<int> &used() const { return used_; }

    void clear() {
        for (const int index : used_) {
            sums_[index] = 0;
            listed_[index] = 0;
        }
        used_.clear();
    }

private:
    std::vector<double> sums_;
    std::vector<uint8_t> listed_;
    std::vector<int> used_;
};

} // namespace topomap::match::network
