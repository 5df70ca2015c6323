"""Subsets and the 0/1 knapsack.

    relaxation           partial sorting by density, the break item, and the Lagrangian bounds
    state_merge          the inner loop: one more item for a list of undominated packings, called states
    frontier             that list, its memory and threads, and the way back from a state to its items
    core                 the states of a core that expands from the break item, and the fixing of items
    expanding_core       the default solver: it grows the core, with heuristics and tighter bounds on the way
    meet_in_the_middle   two frontiers, paired
    multiple_choice      a frontier for groups of options under one limit
    simplex              the continuous relaxation of groups under several limits, and its safe bound
    branch_and_bound     the search on that relaxation
    exhaustive           every subset, and every capacity
    bitmasks, tally      listing and counting subsets

A new exact method is a kernel here and a function in `fastml/knapsack/_methods.py`.
"""

from fastml._kernels import add_instruction_set

add_instruction_set(__path__)
