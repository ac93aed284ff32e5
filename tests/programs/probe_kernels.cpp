// Runs each of the probe's kernels on the middle of a buffer, and prints its name and how many words it changed.
#include "probe/kernels.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <iterator>

using namespace topomap::probe;

int main() {
    constexpr size_t kGrainWords = kKernelGrainBytes / sizeof(uint64_t);
    alignas(kKernelGrainBytes) static uint64_t words[5 * kGrainWords];
    for (const Kernel &kernel : kernels()) {
        std::fill(std::begin(words), std::end(words), 0);
        kernel.run(reinterpret_cast<char *>(words + kGrainWords), 3 * kKernelGrainBytes);
        std::printf("%s: %zu\n", kernel.name, std::size(words) - std::count(std::begin(words), std::end(words), 0));
    }
}
