#include "match/network/assignment_search.hpp"

#include "match/network/swaps.hpp"
#include "match/network/thermostat.hpp"

#include <algorithm>
#include <cassert>
#include <limits>
#include <map>
#include <tuple>

namespace topomap::match::network {
namespace {

// Fractions of uphill swaps accepted. The hot one melts the start, the warm one keeps its broad shape, and the mild one
// only mends its flaws. A run ends at the cold one, or after a mild start at the frozen one.
constexpr double kHotRate = 0.1;
constexpr double kWarmRate = 0.02;
constexpr double kMildRate = 0.005;
constexpr double kColdRate = 0.001;
constexpr double kFrozenRate = 0.0003;
// Several short runs beat one long one once each tries every pair about this often.
constexpr double kMovesPerPairInRun = 1000;
constexpr int kMaxRuns = 32;
// A melted start needs this many moves an item to set better than it began.
constexpr double kMinMovesPerItemToMelt = 1000;
constexpr double kShareOfMending = 0.15;
constexpr double kShareOfReheating = 0.25;
// With sparse flows, an item is offered one of this many places nearest to a partner.
constexpr int kNearPlaces = 12;
constexpr int kMinItemsToAim = 48;
constexpr int kMaxItemsToTryAll = 8;
constexpr int kTemperatureSamples = 64;
constexpr double kRoundingShare = 1e-6;

constexpr double kMoveNs = 20;
constexpr double kDenseCellNs = 0.25;
constexpr double kSparseFlowNs = 2.5;

struct Swap {
    int a;
    int b;
};

/// Offers swaps between items of one kind, of which the first has flows.
class Proposer {
public:
    Proposer(const Assignment &assignment, const FlowLists &lists, bool aim) : kind_(assignment.kind), lists_(lists) {
        std::map<int, std::vector<int>> by_kind;
        for (int item = 0; item < assignment.size(); ++item)
            by_kind[kind_[item]].push_back(item);
        for (const auto &entry : by_kind) {
            const std::vector<int> &items = entry.second;
            const auto first = static_cast<int>(by_kind_.size());
            const auto count = static_cast<int>(items.size());
            for (int index = 0; index < count; ++index)
                if (count > 1 && lists.others(items[index]).size() > 0)
                    movers_.push_back({first, count, index});
            by_kind_.insert(by_kind_.end(), items.begin(), items.end());
        }
        if (aim)
            find_near_places(assignment.terms.front().distance);
    }

    int movers() const { return static_cast<int>(movers_.size()); }

    Swap propose(const Places &places, const std::vector<int> &item_at, Random &random) const {
        const Mover &mover = movers_[random.below(movers())];
        const int a = by_kind_[mover.first_of_kind + mover.index];
        if (!near_.empty()) {
            const Span<int> others = lists_.others(a);
            const int partner = others[random.below(others.size())];
            const int b = item_at[near_[places[partner] * kNearPlaces + random.below(kNearPlaces)]];
            if (b != a && kind_[b] == kind_[a])
                return {a, b};
        }
        const int index = random.below(mover.of_kind - 1);
        return {a, by_kind_[mover.first_of_kind + index + (index >= mover.index ? 1 : 0)]};
    }

private:
    struct Mover {
        int first_of_kind;
        int of_kind;
        int index;
    };

    void find_near_places(const Square &distance) {
        Random random(0);
        for (int place = 0; place < distance.size(); ++place) {
            // Many places are equally near, and always taking the first of them would neglect the rest.
            std::vector<std::tuple<float, uint64_t, int>> by_distance;
            by_distance.reserve(distance.size());
            for (int other = 0; other < distance.size(); ++other)
                by_distance.emplace_back(distance[place][other], random.next(), other);
            std::partial_sort(by_distance.begin(), by_distance.begin() + kNearPlaces, by_distance.end());
            for (int index = 0; index < kNearPlaces; ++index)
                near_.push_back(std::get<2>(by_distance[index]));
        }
    }

    const std::vector<int> &kind_;
    const FlowLists &lists_;
    std::vector<int> by_kind_;
    std::vector<Mover> movers_;
    std::vector<int> near_;
};

struct Found {
    Places places;
    double cost;
};

class Search {
public:
    explicit Search(const Assignment &assignment)
        : assignment_(assignment), lists_(assignment),
          dense_(kDenseCellNs * assignment.size() < kSparseFlowNs * lists_.mean_length()),
          proposer_(assignment, lists_, !dense_ && assignment.size() >= kMinItemsToAim) {}

    Places best_places(bool may_melt, const Budget &budget) const {
        Found best{assignment_.start(), assignment_.cost(assignment_.start())};
        if (proposer_.movers() == 0)
            return best.places;
        const double pairs = static_cast<double>(proposer_.movers()) * assignment_.size() / 2;
        const double moves = std::min(budget.work_ns / move_ns(), budget.thoroughness * pairs);
        const bool melt = may_melt && moves > 2 * kMinMovesPerItemToMelt * proposer_.movers();
        // An even number of runs keeps two threads busy.
        const int runs =
            2 * static_cast<int>(std::clamp(moves / (2 * kMovesPerPairInRun * pairs), 1.0, kMaxRuns / 2.0));
        int stage = 0;
        const auto improve = [&](double share, double rate) {
            best = best_of_runs(best, runs, moves * share, rate, budget.part(share, stage++));
        };
        improve(kShareOfMending, kMildRate);
        improve(1 - kShareOfMending - kShareOfReheating, melt ? kHotRate : kMildRate);
        improve(kShareOfReheating, melt ? kWarmRate : kMildRate);
        return best.places;
    }

private:
    double move_ns() const {
        const double term_ns = dense_ ? kDenseCellNs * assignment_.size() : kSparseFlowNs * lists_.mean_length();
        return kMoveNs + term_ns * static_cast<double>(assignment_.terms.size());
    }

    Found best_of_runs(const Found &start, int runs, double moves, double rate, const Budget &budget) const {
        std::vector<Found> found(runs);
        budget.workers.for_each(runs, [&](int run) {
            const Budget part = budget.part(1.0 / runs, run);
            found[run] = dense_
                             ? anneal(DenseSwaps(assignment_, start.places), start, moves / runs, rate, part)
                             : anneal(SparseSwaps(assignment_, lists_, start.places), start, moves / runs, rate, part);
        });
        const Found *best = &start;
        for (const Found &candidate : found)
            if (candidate.cost < best->cost * (1 - kRoundingShare))
                best = &candidate;
        return *best;
    }

    template <class Swaps>
    Found anneal(Swaps swaps, const Found &start, double moves, double rate, const Budget &budget) const {
        Random random = budget.random;
        std::vector<int> item_at(assignment_.size());
        for (int item = 0; item < assignment_.size(); ++item)
            item_at[start.places[item]] = item;
        Thermostat thermostat(rate * mean_change(swaps, item_at, random), rate,
                              rate > kMildRate ? kColdRate : kFrozenRate);
        Found best = start;
        double cost = start.cost;
        bool at_best = false; // the places are copied only when a move leaves the best ones
        const auto moves_per_step = static_cast<int64_t>(moves / Thermostat::kSteps) + 1;
        for (int step = 0; step < Thermostat::kSteps && !budget.monitor.out_of_time(); ++step, thermostat.step()) {
            for (int64_t move = 0; move < moves_per_step; ++move) {
                const auto [a, b] = proposer_.propose(swaps.places(), item_at, random);
                const double change = swaps.change(a, b);
                if (!thermostat.accepts(change, random))
                    continue;
                assert(is_change_of(change, swaps.places(), {a, b}));
                if (at_best && change > 0)
                    best.places = swaps.places();
                std::swap(item_at[swaps.places()[a]], item_at[swaps.places()[b]]);
                swaps.swap(a, b);
                cost += change;
                at_best = cost < best.cost || (at_best && change <= 0);
                best.cost = std::min(best.cost, cost);
            }
            budget.monitor.advance(budget.progress / Thermostat::kSteps);
        }
        if (at_best)
            best.places = swaps.places();
        best.cost = assignment_.cost(best.places);
        return best;
    }

    [[maybe_unused]] bool is_change_of(double change, Places places, Swap swap) const {
        const double before = assignment_.cost(places);
        std::swap(places[swap.a], places[swap.b]);
        const double after = assignment_.cost(places);
        // Costs are in multiples of the start's, and single precision leaves this much of them in doubt.
        return std::abs(after - before - change) <= 1e-5 * (1 + before + after);
    }

    template <class Swaps>
    double mean_change(const Swaps &swaps, const std::vector<int> &item_at, Random &random) const {
        double sum = std::numeric_limits<float>::min();
        for (int sample = 0; sample < kTemperatureSamples; ++sample) {
            const auto [a, b] = proposer_.propose(swaps.places(), item_at, random);
            sum += std::abs(swaps.change(a, b));
        }
        return sum / kTemperatureSamples;
    }

    const Assignment &assignment_;
    FlowLists lists_;
    bool dense_;
    Proposer proposer_;
};

bool can_try_all(const Assignment &assignment, const Budget &budget) {
    const double size = assignment.size();
    const double work_ns = std::tgamma(size + 1) * size * size * static_cast<double>(assignment.terms.size());
    return size <= kMaxItemsToTryAll && work_ns <= budget.work_ns;
}

Places best_of_all(const Assignment &assignment) {
    Places places = assignment.start();
    Found best{places, assignment.cost(places)};
    const auto is_of_kind = [&](int place, int kind) { return assignment.kind[place] == kind; };
    while (std::next_permutation(places.begin(), places.end())) {
        if (!std::equal(places.begin(), places.end(), assignment.kind.begin(), is_of_kind))
            continue;
        if (const double cost = assignment.cost(places); cost < best.cost * (1 - kRoundingShare))
            best = {places, cost};
    }
    return best.places;
}

} // namespace

Places search_assignment(const Assignment &assignment, bool may_melt, const Budget &budget) {
    if (assignment.terms.empty())
        return assignment.start();
    return can_try_all(assignment, budget) ? best_of_all(assignment) : Search(assignment).best_places(may_melt, budget);
}

} // namespace topomap::match::network
