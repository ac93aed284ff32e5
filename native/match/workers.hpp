#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace topomap::match {

/// A pool of threads for loops that may nest. With one thread it starts none.
class Workers {
public:
    /// `threads` includes the caller. If the system refuses some of them, the rest do the work.
    explicit Workers(int threads);
    ~Workers();
    Workers(const Workers &) = delete;
    Workers &operator=(const Workers &) = delete;

    /// Calls `task` with 0 to `count` - 1, in any order and on any thread. Rethrows the first exception.
    void for_each(int count, const std::function<void(int)> &task);

    /// Calls `task(begin, end)` on ranges that cover 0 to `count` - 1 and do not depend on the number of threads.
    void for_ranges(int64_t count, const std::function<void(int64_t, int64_t)> &task);

    int threads() const { return static_cast<int>(helpers_.size()) + 1; }

private:
    struct Loop {
        const std::function<void(int)> &task;
        int count;
        int started;
        int finished;
        std::exception_ptr error;
    };

    void serve();
    void run_next(Loop &loop, std::unique_lock<std::mutex> &lock);

    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<Loop *> open_; // loops with tasks that nobody has started, oldest first
    bool closing_ = false;
    std::vector<std::thread> helpers_;
};

} // namespace topomap::match
