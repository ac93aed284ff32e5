/* What each target defines. libFuzzer calls it, and so does replay.c. A crash or a sanitizer's report is a finding. */
#ifndef TOPOMAP_FUZZ_TARGET_H
#define TOPOMAP_FUZZ_TARGET_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
