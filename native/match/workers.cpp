#include "match/workers.hpp"

#include <algorithm>
#include <system_error>

namespace topomap::match {
namespace {

// Long enough to hide the cost of handing a range to a thread.
constexpr int64_t kRangeLength = 2048;

} // namespace

Workers::Workers(int threads) {
    helpers_.reserve(std::max(threads - 1, 0));
    try {
        while (this->threads() < threads)
            helpers_.emplace_back([this] { serve(); });
    } catch (const std::system_error &) { // NOLINT(bugprone-empty-catch): login nodes limit threads; fewer will do
    }
}

Workers::~Workers() {
    {
        const std::lock_guard<std::mutex> lock(mutex_);
        closing_ = true;
    }
    changed_.notify_all();
    for (std::thread &helper : helpers_)
        helper.join();
}

void Workers::for_each(int count, const std::function<void(int)> &task) {
    if (count <= 1 || helpers_.empty()) {
        for (int index = 0; index < count; ++index)
            task(index);
        return;
    }
    Loop loop{task, count, 0, 0, nullptr};
    std::unique_lock<std::mutex> lock(mutex_);
    open_.push_back(&loop);
    changed_.notify_all();
    while (loop.finished < count) {
        if (loop.started < count)
            run_next(loop, lock);
        else if (!open_.empty())
            run_next(*open_.back(), lock); // the newest loop has the shortest tasks, so this one is not kept waiting
        else
            changed_.wait(lock);
    }
    if (loop.error)
        std::rethrow_exception(loop.error);
}

void Workers::for_ranges(int64_t count, const std::function<void(int64_t, int64_t)> &task) {
    for_each(static_cast<int>((count + kRangeLength - 1) / kRangeLength),
             [&](int64_t range) { task(range * kRangeLength, std::min(count, (range + 1) * kRangeLength)); });
}

void Workers::serve() {
    std::unique_lock<std::mutex> lock(mutex_);
    while (!closing_) {
        if (open_.empty())
            changed_.wait(lock);
        else
            run_next(*open_.front(), lock);
    }
}

void Workers::run_next(Loop &loop, std::unique_lock<std::mutex> &lock) {
    const int index = loop.started++;
    if (loop.started == loop.count)
        open_.erase(std::find(open_.begin(), open_.end(), &loop));
    if (!loop.error) {
        std::exception_ptr error;
        lock.unlock();
        try {
            loop.task(index);
        } catch (...) {
            error = std::current_exception();
        }
        lock.lock();
        if (!loop.error)
            loop.error = error;
    }
    if (++loop.finished == loop.count)
        changed_.notify_all();
}

} // namespace topomap::match
