#include "match/network/refine.hpp"

#include "match/network/arrange.hpp"
#include "match/network/congestion.hpp"
#include "match/network/exchange.hpp"
#include "match/network/seating.hpp"

#include <cmath>
#include <numeric>
#include <optional>

namespace topomap::match::network {
namespace {

// The most that the cost may rise for the sake of the busiest link.
constexpr double kSimilarCost = 1.03;
constexpr double kRounding = 1e-9;
constexpr int kRuns = 2;

// Shares of the budget. Those of stages that a problem does not need are left unspent.
constexpr double kArrangeShare = 0.5;
constexpr double kShortenShare = 0.2;
constexpr double kRelieveShare = 0.3;
// Of the arranging, where ranks in order are a second start.
constexpr double kInOrderShare = 0.2;

struct Candidate {
    Placement slots;
    Evaluation evaluation;
    double busiest;

    double cost() const { return evaluation.cost; }
    double merit(bool relieve) const { return cost() * (relieve ? busiest : 1); }
};

class Refiner {
public:
    Refiner(const topomap_match_graph &traffic, const Machine &machine, const topomap_network_links &links,
            const int32_t *within)
        : traffic_(traffic), machine_(machine), links_(links), within_(within),
          kind_(kinds_of_branches(machine, within, traffic.ranks)) {}

    Placement run(Placement slots, const Budget &budget) const {
        const std::optional<Candidate> in_order = ranks_in_order();
        Candidate best = best_arranged(rated(std::move(slots)), in_order, budget.part(kArrangeShare, 0));
        const bool shorten = has_matrix(true);
        const bool relieve = links_.hosts > 1;
        if (!(shorten || relieve) || best.cost() == 0)
            return best.slots;
        const Partners partners(traffic_);
        const Setting setting{traffic_, machine_, links_, partners, kind_, within_};
        if (shorten)
            best = exchanged(setting, best, best.cost() * kSimilarCost, false, budget.part(kShortenShare, 1));
        if (!relieve || best.busiest == 0)
            return best.slots;
        const double max_cost = std::min(best.cost() * kSimilarCost, in_order ? in_order->cost() : HUGE_VAL);
        if (in_order && in_order->cost() <= max_cost && in_order->merit(true) < best.merit(true))
            best = *in_order;
        return exchanged(setting, best, max_cost, true, budget.part(kRelieveShare, 2)).slots;
    }

private:
    Candidate rated(Placement slots) const {
        Evaluation evaluation = evaluate(traffic_, machine_, links_, slots.data());
        const double busiest = busiest_time(links_, evaluation.loads);
        return {std::move(slots), std::move(evaluation), busiest};
    }

    std::optional<Candidate> ranks_in_order() const {
        for (int rank = 0; within_ != nullptr && rank < traffic_.ranks; ++rank)
            if (!machine_[within_[rank]].holds(rank))
                return std::nullopt;
        Placement slots(traffic_.ranks);
        std::iota(slots.begin(), slots.end(), 0);
        return rated(std::move(slots));
    }

    /// The matcher's branches may be the better ones and still cost more than ranks in order, until they are arranged.
    Candidate best_arranged(Candidate matched, const std::optional<Candidate> &in_order, const Budget &budget) const {
        if (!in_order || in_order->cost() > matched.cost() * (1 + kRounding))
            return arranged(std::move(matched), budget);
        if (!has_matrix(true) || in_order->slots == matched.slots)
            return arranged(*in_order, budget);
        const Candidate first = arranged(*in_order, budget.part(kInOrderShare, 0));
        const Candidate second = arranged(std::move(matched), budget.part(1 - kInOrderShare, 1));
        return second.cost() < first.cost() * (1 - kRounding) ? second : first;
    }

    Candidate arranged(Candidate start, const Budget &budget) const {
        if (!has_matrix(false))
            return start;
        Placement slots = start.slots;
        arrange_branches(traffic_, machine_, kind_, slots, budget);
        Candidate candidate = rated(std::move(slots));
        return candidate.cost() < start.cost() * (1 - kRounding) ? std::move(candidate) : std::move(start);
    }

    /// Where a matrix has only single slots below it, arranging those is all that exchanging ranks could do.
    bool has_matrix(bool over_several_slots) const {
        for (int vertex = 0; vertex < machine_.vertices(); ++vertex)
            if (const auto *matrix = machine_.matrix(vertex))
                if (!over_several_slots || machine_[vertex].slots > matrix->size)
                    return true;
        return false;
    }

    Candidate exchanged(const Setting &setting, const Candidate &start, double max_cost, bool relieve,
                        const Budget &budget) const {
        std::vector<Candidate> found(kRuns);
        budget.workers.for_each(kRuns, [&](int run) {
            const Budget part = budget.part(1.0 / kRuns, run);
            found[run] = rated(exchange_ranks(setting, start.slots, start.evaluation, max_cost, relieve, part));
        });
        const Candidate *best = &start;
        for (const Candidate &candidate : found)
            if (candidate.cost() <= max_cost && candidate.merit(relieve) < best->merit(relieve) * (1 - kRounding))
                best = &candidate;
        return *best;
    }

    const topomap_match_graph &traffic_;
    const Machine &machine_;
    const topomap_network_links &links_;
    const int32_t *within_;
    std::vector<int> kind_;
};

} // namespace

Placement refine(const topomap_match_graph &traffic, const Machine &machine, const topomap_network_links &links,
                 const int32_t *within, Placement slots, const Budget &budget) {
    return Refiner(traffic, machine, links, within).run(std::move(slots), budget);
}

} // namespace topomap::match::network
