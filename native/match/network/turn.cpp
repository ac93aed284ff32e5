#include "match/network/turn.hpp"

#include <algorithm>
#include <cmath>

namespace topomap::match::network {
namespace {

/// With a sign of 1 for a pair that stays and -1 for one that turns, the cost is a constant, plus each sign times its
/// pair's `lean`, plus each product of two signs times the pairs' coupling.
struct Pair {
    int a;
    int b;
    double lean = 0;
};

/// How much more a matrix holds between `item` and the pair's first item than between it and the second.
double contrast(const Square &matrix, const Pair &pair, int item) {
    return matrix[pair.a][item] - matrix[pair.b][item];
}

double lean_from_item(const Assignment &assignment, const Pair &pair, int item) {
    double lean = 0;
    for (const Term &term : assignment.terms)
        lean += contrast(term.flow, pair, item) * contrast(term.distance, pair, item) / 2;
    return lean;
}

/// For a `sign` of 1, the lean that an undecided `other` gives the pair. For -1, the coupling of the two.
double effect_of_pair(const Assignment &assignment, const Pair &pair, const Pair &other, double sign) {
    const auto both = [&](const Square &matrix) {
        return contrast(matrix, pair, other.a) + sign * contrast(matrix, pair, other.b);
    };
    double effect = 0;
    for (const Term &term : assignment.terms)
        effect += both(term.flow) * both(term.distance) / 4;
    return effect;
}

std::vector<Pair> find_pairs(const Assignment &assignment, const Groups &groups) {
    std::vector<Pair> pairs;
    std::vector<int> fixed;
    for (const std::vector<int> &group : groups) {
        if (group.size() == 2 && assignment.kind[group[0]] == assignment.kind[group[1]])
            pairs.push_back({group[0], group[1]});
        else
            fixed.insert(fixed.end(), group.begin(), group.end());
    }
    for (Pair &pair : pairs) {
        for (const int item : fixed)
            pair.lean += lean_from_item(assignment, pair, item);
        for (const Pair &other : pairs)
            if (&other != &pair)
                pair.lean += effect_of_pair(assignment, pair, other, 1);
    }
    return pairs;
}

} // namespace

Places turn_pairs(const Assignment &assignment, const Groups &groups) {
    Places places = assignment.start();
    std::vector<Pair> undecided = find_pairs(assignment, groups);
    const auto is_less_clear = [](const Pair &a, const Pair &b) { return std::abs(a.lean) < std::abs(b.lean); };
    while (!undecided.empty()) {
        const auto clearest = std::max_element(undecided.begin(), undecided.end(), is_less_clear);
        const Pair decided = *clearest;
        undecided.erase(clearest);
        const double sign = decided.lean > 0 ? -1 : 1;
        if (sign < 0)
            std::swap(places[decided.a], places[decided.b]);
        for (Pair &pair : undecided)
            pair.lean += sign * effect_of_pair(assignment, decided, pair, -1);
    }
    return places;
}

} // namespace topomap::match::network
