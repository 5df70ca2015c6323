# What a pair that survives the prefilter costs to measure on its own. A kernel counts its survivors, and gives the
# prefilter up when they cost more than it saves. `_core/geometry/prefilter.py` decides whether to start with one.

cdef enum:
    SEARCH_SURVIVOR_COST = 12  # in pairs of a block
