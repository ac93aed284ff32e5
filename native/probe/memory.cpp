// Bandwidth and latency of memory.
#include "probe/crew.hpp"
#include "probe/kernels.hpp"

#include <memory>
#include <random>
#include <stdexcept>

using namespace topomap::probe;

namespace {

// Long enough for each stream of a kernel to reach its pace, and short enough not to overrun a window.
constexpr size_t kBlockBytes = size_t{1} << 20U;
constexpr size_t kLineBytes = 64;
constexpr int kLoadsPerStep = 256;

// One thread's part of a buffer, passed over block by block.
class Slice {
public:
    Slice(const topomap_buffer &buffer, size_t member, size_t members)
        : bytes_(buffer.bytes / members / kKernelGrainBytes * kKernelGrainBytes), data_(buffer.data + member * bytes_) {
        if (bytes_ == 0)
            throw std::invalid_argument("the buffer is too small for so many threads");
        cursor_ = buffer.cursor / kKernelGrainBytes * kKernelGrainBytes % bytes_;
    }

    size_t advance(const Kernel &kernel) {
        const size_t block = std::min(kBlockBytes, bytes_ - cursor_);
        kernel.run(data_ + cursor_, block);
        cursor_ = cursor_ + block == bytes_ ? 0 : cursor_ + block;
        return block;
    }

    size_t cursor() const { return cursor_; }

private:
    size_t bytes_;
    char *data_;
    size_t cursor_ = 0;
};

size_t &link_at(char *data, size_t offset) {
    return *reinterpret_cast<size_t *>(data + offset);
}

// Sattolo's shuffle gives one cycle through all lines.
void link_randomly(char *data, size_t lines) {
    for (size_t line = 0; line < lines; ++line)
        link_at(data, line * kLineBytes) = line * kLineBytes;
    std::mt19937_64 random(lines);
    for (size_t line = lines - 1; line > 0; --line)
        std::swap(link_at(data, line * kLineBytes), link_at(data, random() % line * kLineBytes));
}

void add_up(const std::vector<std::vector<topomap_sample>> &members, const topomap_windows &windows) {
    for (int window = 0; window < windows.count; ++window) {
        topomap_sample &sum = windows.samples[window] = {0, 1};
        for (const auto &samples : members) {
            sum.per_second += samples[window].per_second;
            sum.cpu_share = std::min(sum.cpu_share, samples[window].cpu_share);
        }
    }
}

} // namespace

struct topomap_load : Crew {
    using Crew::Crew;
};

const char *topomap_probe_kernel_name(int index) {
    return static_cast<size_t>(index) < kernels().size() ? kernels()[index].name : nullptr;
}

topomap_failure topomap_probe_stream(const char *name, const int *cpus, int threads, topomap_buffer *buffer,
                                     const topomap_windows *windows) {
    return guarded([&] {
        const Kernel &kernel = kernel_named(name);
        const topomap_buffer whole = *buffer;
        std::vector<std::vector<topomap_sample>> samples(threads, std::vector<topomap_sample>(windows->count));
        Crew({cpus, cpus + threads}, [&](Crew &crew, size_t member) {
            Slice slice(whole, member, threads);
            const topomap_windows own{windows->seconds, windows->count, samples[member].data()};
            sample(crew, {crew.cpu_clock(member)}, own, [&] { return slice.advance(kernel); });
            if (member == 0)
                buffer->cursor = slice.cursor();
        }).join();
        add_up(samples, *windows);
    });
}

topomap_failure topomap_probe_pass(const char *name, const int *cpus, int threads, topomap_buffer *buffer) {
    return guarded([&] {
        const Kernel &kernel = kernel_named(name);
        const size_t grains = buffer->bytes / kKernelGrainBytes;
        Crew({cpus, cpus + threads}, [&](Crew &, size_t member) {
            const size_t first = grains * member / threads, end = grains * (member + 1) / threads;
            kernel.run(buffer->data + first * kKernelGrainBytes, (end - first) * kKernelGrainBytes);
        }).join();
        buffer->cursor = 0;
    });
}

topomap_failure topomap_probe_link(int cpu, topomap_buffer *buffer) {
    return guarded([&] {
        Crew({cpu}, [&](Crew &, size_t) { link_randomly(buffer->data, buffer->bytes / kLineBytes); }).join();
        buffer->cursor = 0;
    });
}

topomap_failure topomap_probe_chase(int cpu, topomap_buffer *buffer, const topomap_windows *windows) {
    return guarded([&] {
        Crew({cpu}, [&](Crew &crew, size_t) {
            char *const data = buffer->data;
            sample(crew, {crew.cpu_clock(0)}, *windows, [&] {
                size_t offset = buffer->cursor;
                for (int load = 0; load < kLoadsPerStep; ++load)
                    offset = link_at(data, offset);
                buffer->cursor = offset;
                return kLoadsPerStep;
            });
        }).join();
    });
}

topomap_failure topomap_probe_load_start(const char *name, const int *cpus, int threads, topomap_buffer *buffer,
                                         topomap_load **load) {
    return guarded([&] {
        const auto task = [&kernel = kernel_named(name), whole = *buffer, threads](Crew &crew, size_t member) {
            for (Slice slice(whole, member, threads); !crew.stopped();)
                slice.advance(kernel);
        };
        *load = new topomap_load({cpus, cpus + threads}, task);
    });
}

topomap_failure topomap_probe_load_stop(topomap_load *load) {
    return guarded([&] {
        const std::unique_ptr<topomap_load> owned(load);
        owned->stop();
        owned->join();
    });
}
