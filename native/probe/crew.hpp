// Pinned threads, and the loop that samples their rate.
#pragma once

#include "probe/support.hpp"

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace topomap::probe {

// One thread on each of some CPUs. No task begins until every thread is on its CPU, and one's failure stops them all.
class Crew {
public:
    using Task = std::function<void(Crew &, size_t member)>;

    Crew(const std::vector<int> &cpus, Task task);
    ~Crew();
    Crew(const Crew &) = delete;
    Crew &operator=(const Crew &) = delete;

    // Waits for every task, and throws the first failure.
    void join();

    void stop() { stopped_.store(true, std::memory_order_relaxed); }
    bool stopped() const { return stopped_.load(std::memory_order_relaxed); }
    double started_s() const { return started_s_; }
    clockid_t cpu_clock(size_t member) const { return cpu_clocks_[member]; }

    // Spins until `ready()`. If the crew is stopped first, the calling task ends here.
    // There is no pause instruction: it would add up to 140 cycles to each measured handoff.
    template <class Condition>
    void await(Condition ready) const {
        while (!ready())
            if (stopped())
                throw Stopped{};
    }

private:
    struct Stopped : std::exception {};

    void work(size_t member, int cpu);
    void join_threads();

    // First, so that it shares its cache line with nothing that changes during a measurement.
    alignas(kApartBytes) std::atomic<bool> stopped_{false};
    Task task_;
    std::vector<clockid_t> cpu_clocks_;
    std::vector<std::thread> threads_;
    std::atomic<size_t> pinned_{0};
    std::atomic<bool> started_{false};
    double started_s_ = 0;
    std::mutex failure_lock_;
    std::exception_ptr failure_;
};

// Measures how much of an interval some threads spent on their CPUs.
class CpuWatch {
public:
    explicit CpuWatch(const std::vector<clockid_t> &clocks);

    // The least CPU time that any of them has had since the last call.
    double lap_s();

private:
    struct Reading {
        clockid_t clock;
        double last_s;
    };
    std::vector<Reading> readings_;
};

// Calls `step()`, which returns how much it did, throughout the crew's windows. All members keep to the same windows,
// so their samples can be added up. `watched` are the CPU clocks of the threads that the steps depend on.
template <class Step>
void sample(const Crew &crew, const std::vector<clockid_t> &watched, const topomap_windows &windows, Step step) {
    // Batches make reading the clock negligible. They stay small because a step stalls while a partner has no CPU.
    constexpr int kMaxBatch = 64;
    constexpr double kBatchSeconds = 20e-6;
    int batch = 1;
    double share = 0;
    const auto end_of = [&](int window) { return crew.started_s() + (window + 2) * windows.seconds; };
    CpuWatch watch(watched);
    for (int window = -1; window < windows.count;) {
        const double begin = now_s();
        double done = 0, time = begin;
        do {
            const double before = time;
            for (int i = 0; i < batch; ++i)
                done += step();
            time = now_s();
            batch = time - before < kBatchSeconds ? std::min(2 * batch, kMaxBatch) : std::max(batch / 2, 1);
        } while (time < end_of(window));
        // A pause that ran on into this window spoils it too, however well the remainder went.
        const bool late = end_of(window) - begin < windows.seconds / 2;
        share = std::min(watch.lap_s() / (time - begin), late ? share : 1.0);
        // A step that outlasts its window stands for all that it covered, so a busy machine keeps to the schedule.
        for (; window < windows.count && end_of(window) <= time; ++window)
            if (window >= 0)
                windows.samples[window] = {done / (time - begin), share};
    }
}

// Samples `lead(crew)` on one CPU while `follow(crew)` answers it, over and over, on the other.
template <class Lead, class Follow>
void sample_pair(int cpu, int other, const topomap_windows &windows, Lead lead, Follow follow) {
    Crew({cpu, other}, [&](Crew &crew, size_t member) {
        if (member == 0) {
            sample(crew, {crew.cpu_clock(0), crew.cpu_clock(1)}, windows,
                   [&crew, lead]() mutable { return lead(crew); });
            crew.stop();
        } else {
            // Each side's state is copied to its own stack, so that the two share no cache line by accident.
            for (Follow answer = follow; !crew.stopped();)
                answer(crew);
        }
    }).join();
}

} // namespace topomap::probe
