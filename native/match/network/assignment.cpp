#include "match/network/assignment.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace topomap::match::network {
namespace {

// Of the longest distance. Sums along a route and along the way back differ by rounding.
constexpr float kNegligibleDistance = 1e-9F;

} // namespace

Places Assignment::start() const {
    Places places(size());
    std::iota(places.begin(), places.end(), 0);
    return places;
}

double Assignment::cost(const Places &places) const {
    double cost = 0;
    for (const Term &term : terms)
        for (int i = 0; i < size(); ++i)
            for (int j = 0; j < i; ++j)
                cost += static_cast<double>(term.flow[i][j]) * term.distance[places[i]][places[j]];
    return cost;
}

// Any matrix is a symmetric one plus an antisymmetric one, and products of unlike parts add up to nothing.
void Assignment::add(const double *flow, const double *distance, double unit) {
    const auto count = static_cast<size_t>(size());
    const double longest = *std::max_element(distance, distance + count * count);
    if (longest == 0)
        return;
    for (const double sign : {1.0, -1.0}) {
        Term term{Square(size()), Square(size()), sign > 0};
        bool any_flow = false;
        bool any_distance = false;
        for (int i = 0; i < size(); ++i) {
            for (int j = 0; j < size(); ++j) {
                if (i == j)
                    continue;
                const size_t there = i * count + j;
                const size_t back = j * count + i;
                term.flow[i][j] = static_cast<float>((flow[there] + sign * flow[back]) * longest / unit);
                term.distance[i][j] = static_cast<float>((distance[there] + sign * distance[back]) / (2 * longest));
                any_flow |= term.flow[i][j] != 0;
                any_distance |= std::abs(term.distance[i][j]) > kNegligibleDistance;
            }
        }
        if (any_flow && any_distance)
            terms.push_back(std::move(term));
    }
}

Assignment clustered(const Assignment &assignment, const Groups &members) {
    const auto count = static_cast<int>(members.size());
    Assignment coarse;
    std::map<std::vector<int>, int> kinds;
    std::vector<int> cluster_of(assignment.size());
    for (int cluster = 0; cluster < count; ++cluster) {
        std::vector<int> item_kinds;
        for (const int item : members[cluster]) {
            item_kinds.push_back(assignment.kind[item]);
            cluster_of[item] = cluster;
        }
        coarse.kind.push_back(kinds.emplace(item_kinds, kinds.size()).first->second);
    }
    for (const Term &fine : assignment.terms) {
        Term term{Square(count), Square(count), fine.symmetric};
        for (int i = 0; i < assignment.size(); ++i) {
            for (int j = 0; j < assignment.size(); ++j) {
                const int a = cluster_of[i];
                const int b = cluster_of[j];
                if (a == b)
                    continue;
                term.flow[a][b] += fine.flow[i][j];
                term.distance[a][b] += fine.distance[i][j] / static_cast<float>(members[a].size() * members[b].size());
            }
        }
        coarse.terms.push_back(std::move(term));
    }
    return coarse;
}

void restart_from(Assignment &assignment, const Places &places) {
    for (Term &term : assignment.terms) {
        Square moved(assignment.size());
        for (int i = 0; i < assignment.size(); ++i)
            for (int j = 0; j < assignment.size(); ++j)
                moved[places[i]][places[j]] = term.flow[i][j];
        term.flow = std::move(moved);
    }
}

} // namespace topomap::match::network
