// The temperature of an annealing run, whatever the scale of its costs.
#pragma once

#include "match/random.hpp"

#include <algorithm>
#include <cmath>

namespace topomap::match::network {

/// Steers the fraction of uphill moves that are accepted from `hot_rate` geometrically down to `cold_rate`.
class Thermostat {
public:
    static constexpr int kSteps = 200;

    Thermostat(double temperature, double hot_rate, double cold_rate)
        : temperature_(temperature), rate_(hot_rate), cooling_(std::pow(cold_rate / hot_rate, 1.0 / kSteps)) {}

    /// The largest rise in cost that is ever accepted at present.
    double reach() const { return kReach * temperature_; }

    bool accepts(double change, Random &random) {
        if (change <= kLevel * temperature_)
            return true;
        ++offered_;
        const bool accepted = change < reach() && random.fraction() < std::exp(-change / temperature_);
        accepted_ += accepted ? 1 : 0;
        return accepted;
    }

    /// To be called `kSteps` times in a run.
    void step() {
        const double ratio = (rate_ * offered_ + 1) / (accepted_ + 1);
        temperature_ *= std::clamp(std::pow(ratio, kGain), 1 / kMaxFactor, kMaxFactor);
        rate_ *= cooling_;
        offered_ = accepted_ = 0;
    }

private:
    static constexpr double kReach = 12;   // one move in 160,000 would pass beyond it
    static constexpr double kLevel = 1e-3; // a smaller rise is rounding, and says nothing of the temperature
    static constexpr double kGain = 0.15;  // the rate follows the temperature late, so more would oscillate
    static constexpr double kMaxFactor = 1.3;

    double temperature_;
    double rate_;
    double cooling_;
    double offered_ = 0;
    double accepted_ = 0;
};

} // namespace topomap::match::network
