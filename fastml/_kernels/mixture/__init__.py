"""The pass over the rows that a Gaussian mixture makes in each round."""

from fastml._kernels import add_instruction_set

add_instruction_set(__path__)
