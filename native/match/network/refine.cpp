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

struct Candidate {
    Placement slots;
    Evaluation evaluation;
    double busiest;

    double cost() const { return evaluation.cost; }
};

class Refiner {
public:
    Refiner(const topomap_match_graph &traffic, const Machine &machine, const topomap_network_links &links,
            const int32_t *within)
        : traffic_(traffic), machine_(machine), links_(links), within_(within),
          kind_(kinds_of_branches(machine, within, traffic.ranks)) {}

    Placement run(Placement slots, const Budget &budget) const {
        Candidate best = rated(std::move(slots));
        const std::optional<Candidate> in_order = ranks_in_order();
        if (in_order && in_order->cost() <= best.cost() * (1 + kRounding))
            best = *in_order;
        if (has_matrix(false)) {
            Placement arranged = best.slots;
            arrange_branches(traffic_, machine_, kind_, arranged, budget.part(kArrangeShare, 0));
            if (Candidate candidate = rated(std::move(arranged)); candidate.cost() < best.cost() * (1 - kRounding))
                best = std::move(candidate);
        }
        const bool shorten = has_matrix(true);
        const bool relieve = links_.hosts > 1;
        if (!(shorten || relieve) || best.cost() == 0)
            return best.slots;
        const Partners partners(traffic_);
        const Setting setting{machine_, links_, partners, kind_, within_};
        if (shorten)
            best = exchanged(setting, best, best.cost() * kSimilarCost, false, budget.part(kShortenShare, 1));
        if (relieve && best.busiest > 0) {
            const double max_cost = std::min(best.cost() * kSimilarCost, in_order ? in_order->cost() : HUGE_VAL);
            best = exchanged(setting, best, max_cost, true, budget.part(kRelieveShare, 2));
        }
        return best.slots;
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
        const auto merit = [&](const Candidate &candidate) {
            return candidate.cost() * (relieve ? candidate.busiest : 1);
        };
        const Candidate *best = &start;
        for (const Candidate &candidate : found)
            if (candidate.cost() <= max_cost && merit(candidate) < merit(*best) * (1 - kRounding))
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
