// How crowded the links are, kept up to date while flows move.
#pragma once

#include "match/network/evaluate.hpp"
#include "match/network/router.hpp"

#include <unordered_map>

namespace topomap::match::network {

/// The time that the busiest link needs for its load.
double busiest_time(const topomap_network_links &links, const std::vector<double> &loads);

/// The measure is a high norm of the links' busy times. It follows the busiest link closely, but unlike the maximum it
/// also rewards unloading one of several equally busy links.
class Congestion {
public:
    Congestion(const topomap_network_links &links, std::vector<double> loads);

    /// Notes a change of the bytes between two slots, for `pending_change` and `commit`.
    void note(Slot from, Slot to, const Parting &parting, double bytes);
    /// The relative change of the measure that the noted changes would make.
    double pending_change();
    /// Must follow `pending_change`.
    void commit();
    void discard();

    /// Whether the loads and the measure are those of `loads`, but for this share of the largest.
    bool agrees_with(const std::vector<double> &loads, double tolerance) const;
    double busiest() const { return busiest_time(links_, loads_); }
    /// Arcs of routes followed so far.
    int64_t steps() const { return steps_; }
    /// The hosts, from the one whose NIC or nearby links are busiest.
    std::vector<int> hosts_by_pressure() const;

private:
    double busy(int load, double change = 0) const {
        return (loads_[load] + change) * links_.per_byte[load / 2] / unit_;
    }
    void rescale();
    const std::vector<ArcShare> &route(int pair);

    const topomap_network_links &links_;
    LoadIndex index_;
    std::vector<double> loads_;
    double unit_ = 1;
    double sum_ = 0;
    double pending_sum_ = 0;
    Tally pending_;
    std::vector<std::pair<int, double>> pending_demand_; // by pair of host groups
    Router router_;
    std::unordered_map<int, std::vector<ArcShare>> routes_;
    size_t remembered_arcs_ = 0;
    int64_t steps_ = 0;
};

} // namespace topomap::match::network
