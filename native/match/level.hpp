#pragma once

#include "match/confinement.hpp"
#include "match/effort.hpp"
#include "match/monitor.hpp"
#include "match/random.hpp"

namespace topomap::match {

/// What stays the same throughout one search.
struct Setting {
    const Tree &tree;
    const Confinement &confinement;
    Workers &workers;
    Monitor &monitor;
};

/// Decides which child of `branch` each vertex enters, by position among the children.
Partition divide_among_children(const Flows &flows, Branch branch, const Setting &setting, const LevelEffort &effort,
                                Random random);

} // namespace topomap::match
