"""Whole programs, written as tutorials write them. Each takes the data folder as its argument."""
