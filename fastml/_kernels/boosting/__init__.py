"""Gradient boosting on histograms (Friedman, 2001; Ke et al., 2017).

cuts        where each feature's bins end
table       the rows as bins, in the layout that histograms are filled from
histogram   sums of gradients and curvatures by bin, in fixed point
splits      the best split of a histogram
grower      one tree, best leaf first
quantile    the leaves' values under a loss with no curvature
rounds      the gradients, and a tree for each score
"""

from fastml._kernels import add_instruction_set

add_instruction_set(__path__)
