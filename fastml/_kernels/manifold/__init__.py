"""The affinities of t-SNE, and the layout of its map."""

from fastml._kernels import add_instruction_set

add_instruction_set(__path__)
