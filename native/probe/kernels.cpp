#include "probe/kernels.hpp"

#include <cstdint>
#include <stdexcept>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace topomap::probe {
namespace {

// Not zero, which some CPUs need not write at all.
constexpr uint64_t kPattern = 0x5a3c96e1c3a5781e;

using Vector16 = uint64_t __attribute__((vector_size(16), may_alias));

// Several streams keep more misses in flight on CPUs whose prefetchers stop at the end of a page.
template <class Word, size_t Streams>
__attribute__((always_inline)) inline void load(char *block, size_t bytes) {
    const auto *words = reinterpret_cast<const volatile Word *>(block);
    const size_t length = bytes / sizeof(Word) / Streams;
#pragma GCC unroll 8
    for (size_t i = 0; i < length; ++i)
#pragma GCC unroll 4
        for (size_t stream = 0; stream < Streams; ++stream) [[maybe_unused]]
            const Word word = words[stream * length + i];
}

template <class Word>
__attribute__((always_inline)) inline void store(char *block, size_t bytes) {
    auto *words = reinterpret_cast<volatile Word *>(block);
    const Word pattern = Word{} + kPattern;
#pragma GCC unroll 8
    for (size_t i = 0; i < bytes / sizeof(Word); ++i)
        words[i] = pattern;
}

template <class Word, size_t Streams>
void read_baseline(char *block, size_t bytes) {
    load<Word, Streams>(block, bytes);
}

template <class Word>
void write_baseline(char *block, size_t bytes) {
    store<Word>(block, bytes);
}

// One load from each line brings all of it in, and leaves room in the pipeline for many more misses.
void read_lines(char *block, size_t bytes) {
    constexpr size_t kSmallestLineBytes = 64;
#pragma GCC unroll 8
    for (size_t offset = 0; offset < bytes; offset += kSmallestLineBytes) [[maybe_unused]]
        const char byte = *static_cast<volatile char *>(block + offset);
}

#if defined(__x86_64__)

using Vector32 = uint64_t __attribute__((vector_size(32), may_alias));
using Vector64 = uint64_t __attribute__((vector_size(64), may_alias));

template <size_t Streams>
__attribute__((target("avx2"))) void read_avx2(char *block, size_t bytes) {
    load<Vector32, Streams>(block, bytes);
}

template <size_t Streams>
__attribute__((target("avx512f"))) void read_avx512(char *block, size_t bytes) {
    load<Vector64, Streams>(block, bytes);
}

__attribute__((target("avx2"))) void write_avx2(char *block, size_t bytes) {
    store<Vector32>(block, bytes);
}

__attribute__((target("avx512f"))) void write_avx512(char *block, size_t bytes) {
    store<Vector64>(block, bytes);
}

void bypass_sse2(char *block, size_t bytes) {
#pragma GCC unroll 8
    for (size_t offset = 0; offset < bytes; offset += sizeof(__m128i))
        _mm_stream_si128(reinterpret_cast<__m128i *>(block + offset), _mm_set1_epi64x(kPattern));
}

__attribute__((target("avx2"))) void bypass_avx2(char *block, size_t bytes) {
#pragma GCC unroll 8
    for (size_t offset = 0; offset < bytes; offset += sizeof(__m256i))
        _mm256_stream_si256(reinterpret_cast<__m256i *>(block + offset), _mm256_set1_epi64x(kPattern));
}

__attribute__((target("avx512f"))) void bypass_avx512(char *block, size_t bytes) {
#pragma GCC unroll 8
    for (size_t offset = 0; offset < bytes; offset += sizeof(__m512i))
        _mm512_stream_si512(reinterpret_cast<__m512i *>(block + offset), _mm512_set1_epi64(kPattern));
}

// Only the widest instruction set is offered: a narrower one is never enough faster to be worth racing.
std::vector<Kernel> vector_kernels() {
    if (__builtin_cpu_supports("avx512f"))
        return {{"read avx512", read_avx512<1>},
                {"read avx512, 4 streams", read_avx512<4>},
                {"write avx512", write_avx512},
                {"write avx512, non-temporal", bypass_avx512}};
    if (__builtin_cpu_supports("avx2"))
        return {{"read avx2", read_avx2<1>},
                {"read avx2, 4 streams", read_avx2<4>},
                {"write avx2", write_avx2},
                {"write avx2, non-temporal", bypass_avx2}};
    return {{"read sse2", read_baseline<Vector16, 1>},
            {"read sse2, 4 streams", read_baseline<Vector16, 4>},
            {"write sse2", write_baseline<Vector16>},
            {"write sse2, non-temporal", bypass_sse2}};
}

#elif defined(__aarch64__)

void bypass_neon(char *block, size_t bytes) {
    const Vector16 pattern = Vector16{} + kPattern;
#pragma GCC unroll 8
    for (size_t offset = 0; offset < bytes; offset += 2 * sizeof pattern)
        asm volatile("stnp %q0, %q0, [%1]" : : "w"(pattern), "r"(block + offset) : "memory");
}

std::vector<Kernel> vector_kernels() {
    return {{"read neon", read_baseline<Vector16, 1>},
            {"read neon, 4 streams", read_baseline<Vector16, 4>},
            {"write neon", write_baseline<Vector16>},
            {"write neon, non-temporal", bypass_neon}};
}

#else

std::vector<Kernel> vector_kernels() {
    return {{"read portable, 4 streams", read_baseline<Vector16, 4>}};
}

#endif

std::vector<Kernel> all_kernels() {
    std::vector<Kernel> all = vector_kernels();
    all.push_back({"read portable, one load per line", read_lines});
    all.push_back({"write portable", write_baseline<uint64_t>});
    return all;
}

} // namespace

const std::vector<Kernel> &kernels() {
    static const std::vector<Kernel> all = all_kernels();
    return all;
}

const Kernel &kernel_named(const std::string &name) {
    for (const Kernel &kernel : kernels())
        if (name == kernel.name)
            return kernel;
    throw std::invalid_argument("this CPU has no kernel named " + name);
}

} // namespace topomap::probe
