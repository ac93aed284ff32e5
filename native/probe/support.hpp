// Failures, clocks and libraries that are loaded at run time.
#pragma once

#include "probe/probe.h"

#include <ctime>
#include <exception>
#include <string>

namespace topomap::probe {

// Wide enough for every supported CPU, and for x86's habit of fetching lines in pairs.
constexpr size_t kApartBytes = 128;

// Throws "WHAT: the text of this errno".
[[noreturn]] void fail(const std::string &what, int error);

topomap_failure remember(const char *reason) noexcept;

// Turns an exception into the C interface's return value.
template <class Body>
topomap_failure guarded(Body body) noexcept {
    try {
        body();
        return nullptr;
    } catch (const std::exception &error) {
        return remember(error.what());
    }
}

inline double now_s(clockid_t clock = CLOCK_MONOTONIC) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

template <class Body>
double seconds_of(Body body) {
    const double start = now_s();
    body();
    return now_s() - start;
}

// Stays loaded, because drivers start threads and register exit handlers.
class SharedLibrary {
public:
    explicit SharedLibrary(const char *soname);

    template <class Signature>
    Signature *function(const char *name) const {
        return reinterpret_cast<Signature *>(symbol(name));
    }

    bool has(const char *name) const;

private:
    void *symbol(const char *name) const;

    void *handle_;
};

} // namespace topomap::probe
