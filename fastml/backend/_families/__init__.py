"""One file for each family of accelerated names. `fastml.backend._adapter` says how to write one."""
