#include "match/exchange.hpp"

#include "match/cost.hpp"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace topomap::match {
namespace {

// The tables grow with the squares of these, and beyond them random exchanges find little.
constexpr Vertex kMaxRanks = 128;
constexpr Slot kMaxSlots = 256;
// A tiny problem gets as many offers in a sweep as one of this many ranks.
constexpr int kMinOffersPerSweep = 64;
// The first temperature of each cooling, as a share of the mean loss of a random exchange. The hot ones can leave any
// valley of a tiny problem; the cold ones polish a larger one without melting it.
constexpr double kHeats[] = {0.5, 0.2, 0.08, 0.03};

class Exchanger {
public:
    Exchanger(const Flows &flows, const Setting &setting, Placement placement)
        : flows_(flows), setting_(setting), slots_(setting.tree.slots(setting.tree.root()).size()),
          prices_(static_cast<size_t>(slots_) * slots_), best_(std::move(placement)) {
        for (Slot a = 0; a < slots_; ++a)
            for (Slot b = 0; b < slots_; ++b)
                if (a != b)
                    prices_[a * slots_ + b] = flows.in_units(setting.tree.price(setting.tree.meeting(a, b)));
        list_partners();
        best_cost_ = placement_cost(flows, setting.tree, best_, setting.workers);
    }

    void cool(double heat, int sweeps, Random &random) {
        start_from_best();
        const int offers = std::max(kMinOffersPerSweep, flows_.vertices());
        const double first_temperature = heat * mean_loss(offers, random);
        for (int sweep = 0; sweep < sweeps && !setting_.monitor.out_of_time(); ++sweep)
            for (int count = 0; count < offers; ++count)
                offer(first_temperature * (sweeps - 1 - sweep) / sweeps, random);
        assert(std::abs(cost_ - placement_cost(flows_, setting_.tree, slot_, setting_.workers)) <= 1e-9 * traded_);
    }

    Placement take_best() { return std::move(best_); }

private:
    struct Partner {
        Vertex vertex;
        double bytes;
        double messages;
    };

    void list_partners() {
        const Vertex vertices = flows_.vertices();
        partners_.resize(vertices);
        for (Vertex v = 0; v < vertices; ++v) {
            for (Vertex other = 0; other < vertices; ++other)
                partners_[v].push_back({other, 0, 0});
            for (const Arc &arc : flows_.graph.around(v))
                partners_[v][arc.to] = {arc.to, arc.weight, flows_.messages_on(arc)};
        }
        for (const Clique &clique : flows_.cliques)
            for (const Vertex a : clique.members)
                for (const Vertex b : clique.members) {
                    partners_[a][b].bytes += clique.bytes;
                    partners_[a][b].messages += clique.messages;
                }
        for (Vertex v = 0; v < vertices; ++v) {
            const auto is_idle = [&](const Partner &p) { return p.vertex == v || p.bytes + p.messages == 0; };
            partners_[v].erase(std::remove_if(partners_[v].begin(), partners_[v].end(), is_idle), partners_[v].end());
        }
    }

    void start_from_best() {
        slot_ = best_;
        cost_ = best_cost_;
        traded_ += cost_;
        holder_.assign(slots_, kNone);
        for (Vertex v = 0; v < flows_.vertices(); ++v)
            holder_[slot_[v]] = v;
    }

    double mean_loss(int samples, Random &random) const {
        double sum = 0;
        for (int sample = 0; sample < samples; ++sample) {
            const Slot from = slot_[random.below(flows_.vertices())];
            sum += std::abs(loss(from, random.below(slots_)));
        }
        return sum / samples;
    }

    /// Of moving what is in one slot to another, apart from its flows with what is there.
    double one_way_loss(Slot from, Slot to) const {
        if (holder_[from] == kNone)
            return 0;
        double sum = 0;
        for (const Partner &partner : partners_[holder_[from]])
            if (const Slot at = slot_[partner.vertex]; at != to)
                sum += prices_[to * slots_ + at].of(partner.bytes, partner.messages) -
                       prices_[from * slots_ + at].of(partner.bytes, partner.messages);
        return sum;
    }

    double loss(Slot a, Slot b) const { return one_way_loss(a, b) + one_way_loss(b, a); }

    bool may_move(Slot from, Slot to) const {
        return holder_[from] == kNone || setting_.confinement.allows(flows_.rank[holder_[from]], to);
    }

    void offer(double temperature, Random &random) {
        const Slot a = slot_[random.below(flows_.vertices())], b = random.below(slots_);
        if (setting_.tree.group(a) == setting_.tree.group(b) || !may_move(a, b) || !may_move(b, a))
            return;
        const double change = loss(a, b);
        if (change > -temperature * std::log(random.fraction()))
            return;
        std::swap(holder_[a], holder_[b]);
        for (const Slot slot : {a, b})
            if (holder_[slot] != kNone)
                slot_[holder_[slot]] = slot;
        cost_ += change;
        traded_ += std::abs(change);
        if (is_cheaper(cost_, best_cost_)) {
            best_cost_ = cost_;
            best_ = slot_;
        }
    }

    const Flows &flows_;
    const Setting &setting_;
    const Slot slots_;
    std::vector<Price> prices_; // between any two slots
    std::vector<std::vector<Partner>> partners_;
    Placement best_;
    double best_cost_;
    Placement slot_;
    std::vector<Vertex> holder_; // of each slot, or kNone
    double cost_ = 0;
    double traded_ = 0; // all that went into `cost_`, which bounds its rounding error
};

} // namespace

bool suits_exchange(const Flows &flows, const Tree &tree) {
    return tree.height(tree.root()) > 1 && flows.vertices() <= kMaxRanks && tree.slots(tree.root()).size() <= kMaxSlots;
}

Placement exchange_ranks(const Flows &flows, const Setting &setting, Placement placement, int sweeps, Random random) {
    Exchanger exchanger(flows, setting, std::move(placement));
    for (const double heat : kHeats)
        exchanger.cool(heat, sweeps, random);
    return exchanger.take_best();
}

} // namespace topomap::match
