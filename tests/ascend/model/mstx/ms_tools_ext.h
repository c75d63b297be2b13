// The two MSTX calls that the demo makes. The model reports them on standard error.
#pragma once

#include <cstdint>

using mstxRangeId = uint64_t;

mstxRangeId mstxRangeStartA(const char* message, void* stream);
void mstxRangeEnd(mstxRangeId id);
