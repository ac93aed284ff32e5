#include "probe/crew.hpp"

#include <cerrno>
#include <limits>
#include <pthread.h>
#include <sched.h>

namespace topomap::probe {
namespace {

void pin(int cpu) {
    std::vector<cpu_set_t> sets(cpu / CPU_SETSIZE + 1);
    const size_t bytes = sets.size() * sizeof(cpu_set_t);
    CPU_SET_S(cpu, bytes, sets.data());
    if (sched_setaffinity(0, bytes, sets.data()) != 0) {
        const int error = errno;
        fail("cannot run on CPU " + std::to_string(cpu), error);
    }
}

} // namespace

Crew::Crew(const std::vector<int> &cpus, Task task) : task_(std::move(task)), cpu_clocks_(cpus.size()) {
    try {
        for (size_t member = 0; member < cpus.size(); ++member)
            threads_.emplace_back(&Crew::work, this, member, cpus[member]);
    } catch (...) {
        stop();
        join_threads();
        throw;
    }
    while (!started_ && !stopped())
        std::this_thread::sleep_for(std::chrono::microseconds(50));
}

Crew::~Crew() {
    stop();
    join_threads();
}

void Crew::join() {
    join_threads();
    if (failure_)
        std::rethrow_exception(failure_);
}

void Crew::join_threads() {
    for (std::thread &thread : threads_)
        if (thread.joinable())
            thread.join();
}

void Crew::work(size_t member, int cpu) {
    try {
        pin(cpu);
        pthread_getcpuclockid(pthread_self(), &cpu_clocks_[member]);
        if (++pinned_ == cpu_clocks_.size()) {
            started_s_ = now_s();
            started_ = true;
        }
        // The thread that is still starting the others may need this very CPU.
        while (!started_) {
            if (stopped())
                return;
            std::this_thread::yield();
        }
        task_(*this, member);
    } catch (const Stopped &) {
        return;
    } catch (...) {
        const std::lock_guard<std::mutex> lock(failure_lock_);
        if (!failure_)
            failure_ = std::current_exception();
        stop();
    }
}

CpuWatch::CpuWatch(const std::vector<clockid_t> &clocks) {
    for (const clockid_t clock : clocks)
        readings_.push_back({clock, now_s(clock)});
}

double CpuWatch::lap_s() {
    double least = std::numeric_limits<double>::infinity();
    for (Reading &reading : readings_) {
        const double time = now_s(reading.clock);
        least = std::min(least, time - reading.last_s);
        reading.last_s = time;
    }
    return least;
}

} // namespace topomap::probe
