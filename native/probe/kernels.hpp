// Loops that read or write memory as fast as an instruction set can.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace topomap::probe {

// A kernel's block is aligned to this and is a multiple of it.
constexpr size_t kKernelGrainBytes = 4096;

struct Kernel {
    const char *name;
    void (*run)(char *block, size_t bytes);
};

// Those that this CPU can run. Which is fastest differs between machines, so the caller races them.
const std::vector<Kernel> &kernels();

const Kernel &kernel_named(const std::string &name);

} // namespace topomap::probe
