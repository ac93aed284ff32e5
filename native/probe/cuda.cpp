// Copies between pinned host memory and an NVIDIA GPU, through the CUDA driver API.
#include "probe/channel.hpp"

#include <algorithm>
#include <memory>
#include <numeric>
#include <stdexcept>

using namespace topomap::probe;

namespace {

using Result = int;
using Device = int;
using DevicePointer = unsigned long long;

// cuda.h maps the plain names to the _v2 symbols, which take 64-bit sizes.
struct Driver {
    SharedLibrary library{"libcuda.so.1"};

    template <class... Arguments>
    Result attempt(const char *name, Arguments... arguments) const {
        return library.function<Result(Arguments...)>(name)(arguments...);
    }

    template <class... Arguments>
    void call(const char *name, Arguments... arguments) const {
        check(name, attempt(name, arguments...));
    }

    void check(const char *name, Result result) const {
        if (result == 0)
            return;
        const char *text = nullptr;
        attempt("cuGetErrorString", result, &text);
        throw std::runtime_error(std::string(name) + ": " + (text ? text : "error " + std::to_string(result)));
    }
};

class CudaChannel : public topomap_channel {
public:
    explicit CudaChannel(const topomap_buffer &buffer) : buffer_(buffer) {}

    ~CudaChannel() override {
        if (registered_)
            unregister_(buffer_.data);
        if (memory_)
            free_(memory_);
    }

    // Apart from the constructor, so that the destructor undoes whatever part of it was done.
    void open(const char *pci) {
        Device device = 0;
        void *context = nullptr;
        driver_.call("cuInit", 0U);
        driver_.call("cuDeviceGetByPCIBusId", &device, pci);
        // Held until the process ends: the last release destroys the context, and each channel would build it again.
        driver_.call("cuDevicePrimaryCtxRetain", &context, device);
        driver_.call("cuCtxSetCurrent", context);
        driver_.call("cuMemAlloc_v2", &memory_, buffer_.bytes);
        driver_.call("cuMemHostRegister_v2", static_cast<void *>(buffer_.data), buffer_.bytes, 0U);
        registered_ = true;
        check_data();
    }

    void round_trip() override {
        send(sizeof(uint64_t));
        receive(sizeof(uint64_t));
    }

    // With pinned memory, both copies return only when the data has arrived.
    void send(size_t bytes) override {
        in_pieces(bytes, buffer_.bytes,
                  [&](size_t piece) { driver_.check("cuMemcpyHtoD", to_device_(memory_, buffer_.data, piece)); });
    }

    void receive(size_t bytes) override {
        in_pieces(bytes, buffer_.bytes,
                  [&](size_t piece) { driver_.check("cuMemcpyDtoH", to_host_(buffer_.data, memory_, piece)); });
    }

private:
    void check_data() {
        const size_t words = buffer_.bytes / sizeof(uint64_t);
        auto *const first = reinterpret_cast<uint64_t *>(buffer_.data);
        auto *const end = first + words;
        std::iota(first, end, uint64_t{1});
        send(buffer_.bytes);
        std::fill(first, end, 0);
        receive(buffer_.bytes);
        for (const uint64_t *word = first; word < end; ++word)
            if (*word != static_cast<uint64_t>(word - first) + 1)
                throw std::runtime_error("the data that came back from the GPU differs from what was sent");
    }

    const Driver driver_;
    Result (*const to_device_)(DevicePointer, const void *, size_t) =
        driver_.library.function<Result(DevicePointer, const void *, size_t)>("cuMemcpyHtoD_v2");
    Result (*const to_host_)(void *, DevicePointer, size_t) =
        driver_.library.function<Result(void *, DevicePointer, size_t)>("cuMemcpyDtoH_v2");
    Result (*const unregister_)(void *) = driver_.library.function<Result(void *)>("cuMemHostUnregister");
    Result (*const free_)(DevicePointer) = driver_.library.function<Result(DevicePointer)>("cuMemFree_v2");

    topomap_buffer buffer_;
    DevicePointer memory_ = 0;
    bool registered_ = false;
};

} // namespace

topomap_failure topomap_probe_open_cuda(const char *pci, topomap_buffer *buffer, topomap_channel **channel) {
    return guarded([&] {
        auto cuda = std::make_unique<CudaChannel>(*buffer);
        cuda->open(pci);
        *channel = cuda.release();
    });
}
