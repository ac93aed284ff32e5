// The time that one CPU takes to see another's store.
#include "probe/crew.hpp"

#include <array>

using namespace topomap::probe;

namespace {

// A line's address decides which slice of the cache tracks it, and so how far it travels. Many lines give the mean.
constexpr size_t kLines = 64;
// Staying on a line keeps the cost of first fetching it out of the measurement.
constexpr uint64_t kTripsPerLine = 256;

struct alignas(kApartBytes) Line {
    std::atomic<uint64_t> turn{0};
};

} // namespace

topomap_failure topomap_probe_handoff(int cpu, int other, const topomap_windows *windows) {
    return guarded([&] {
        std::array<Line, kLines> lines;
        const auto turn_of = [first = lines.data()](uint64_t trip) -> std::atomic<uint64_t> & {
            return first[trip / kTripsPerLine % kLines].turn;
        };
        const auto lead = [turn_of, trip = uint64_t{0}](const Crew &crew) mutable {
            std::atomic<uint64_t> &turn = turn_of(++trip);
            turn.store(2 * trip, std::memory_order_release);
            crew.await([&] { return turn.load(std::memory_order_acquire) == 2 * trip + 1; });
            return 2;
        };
        const auto follow = [turn_of, trip = uint64_t{0}](const Crew &crew) mutable {
            std::atomic<uint64_t> &turn = turn_of(++trip);
            crew.await([&] { return turn.load(std::memory_order_acquire) == 2 * trip; });
            turn.store(2 * trip + 1, std::memory_order_release);
        };
        sample_pair(cpu, other, *windows, lead, follow);
    });
}
