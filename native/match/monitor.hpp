#pragma once

#include "match/match.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <new>

namespace topomap::match {

/// Ends a call of the C interface with this status.
struct Failure : std::exception {
    explicit Failure(topomap_match_status why) : status(why) {}

    topomap_match_status status;
};

inline void require(bool condition, topomap_match_status otherwise = TOPOMAP_MATCH_INVALID) {
    if (!condition)
        throw Failure{otherwise};
}

/// Runs the body of a C function, and turns whatever it throws into a status.
template <class Body>
int guarded(const Body &body) noexcept {
    try {
        body();
        return TOPOMAP_MATCH_OK;
    } catch (const Failure &failure) {
        return failure.status;
    } catch (const std::bad_alloc &) {
        return TOPOMAP_MATCH_NO_MEMORY;
    } catch (...) {
        return TOPOMAP_MATCH_FAILED;
    }
}

/// The caller's hold on a running search: progress, interruption and the time limit. Any thread may use it.
class Monitor {
public:
    explicit Monitor(const topomap_match_options &options) : shared_(options.monitor), limit_s_(options.time_limit_s) {}

    /// Throws if the caller has asked to stop.
    void check() const {
        require(!shared_ || !__atomic_load_n(&shared_->stop, __ATOMIC_RELAXED), TOPOMAP_MATCH_STOPPED);
    }

    /// Whether only the work that a valid result needs should still be done. Throws like `check`.
    bool out_of_time() const {
        check();
        return limit_s_ > 0 && std::chrono::duration<double>(Clock::now() - start_).count() > limit_s_;
    }

    /// Reports that a further `fraction` of the whole work is done.
    void advance(double fraction) {
        const auto step = static_cast<int64_t>(fraction * kStepsPerPpm * 1e6);
        const int64_t before = done_steps_.fetch_add(step, std::memory_order_relaxed);
        const auto ppm = static_cast<int32_t>((before + step) / kStepsPerPpm - before / kStepsPerPpm);
        if (shared_)
            __atomic_fetch_add(&shared_->done_ppm, ppm, __ATOMIC_RELAXED);
    }

private:
    using Clock = std::chrono::steady_clock;
    static constexpr int64_t kStepsPerPpm = 1 << 20; // a large problem has millions of tiny tasks

    topomap_match_monitor *shared_;
    double limit_s_;
    Clock::time_point start_ = Clock::now();
    std::atomic<int64_t> done_steps_{0};
};

} // namespace topomap::match
