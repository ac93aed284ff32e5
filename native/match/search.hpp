#pragma once

#include "match/level.hpp"

namespace topomap::match {

/// The best placement that the effort finds. The vertices of `flows` are the ranks.
Placement search(const Flows &flows, const Setting &setting, const Effort &effort, Random random);

} // namespace topomap::match
