#pragma once

#include "match/match.h"

namespace topomap::match {

struct Effort {
    int bisection_tries;
    int pairwise_rounds;
};

constexpr Effort kEfforts[] = {{1, 1}, {2, 2}, {4, 3}};

} // namespace topomap::match
