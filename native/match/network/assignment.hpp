// The quadratic assignment problem: put items on places so that flows times distances add up to the least.
#pragma once

#include <cstddef>
#include <vector>

namespace topomap::match::network {

class Square {
public:
    explicit Square(int size) : size_(size), cells_(static_cast<size_t>(size) * size) {}

    int size() const { return size_; }
    float *operator[](int row) { return cells_.data() + static_cast<size_t>(row) * size_; }
    const float *operator[](int row) const { return cells_.data() + static_cast<size_t>(row) * size_; }

private:
    int size_;
    std::vector<float> cells_;
};

/// Both matrices are symmetric, or both are antisymmetric. Each pair counts once.
struct Term {
    Square flow;
    Square distance;
    bool symmetric;
};

/// The place of each item.
using Places = std::vector<int>;

/// The items in each of several groups.
using Groups = std::vector<std::vector<int>>;

/// Item i begins on place i, and may only take the place of an item of its own kind.
struct Assignment {
    std::vector<Term> terms;
    std::vector<int> kind;

    int size() const { return static_cast<int>(kind.size()); }
    Places start() const;
    double cost(const Places &places) const;

    /// Adds the cost of row-major matrices that need not be symmetric, in multiples of `unit`.
    void add(const double *flow, const double *distance, double unit);
};

/// The problem of exchanging whole clusters, whose items are listed in `members`, with their mean distances.
/// Clusters are of one kind if their items are, one by one.
Assignment clustered(const Assignment &assignment, const Groups &members);

/// Renumbers the items so that each begins where `places` puts it.
void restart_from(Assignment &assignment, const Places &places);

} // namespace topomap::match::network
