"""Triton kernels that give the bits of the eager steps that they replace.

Each rounds to half precision wherever eager stores a tensor, and adds in eager's order. No row or
column count is a constant of any kernel, so a new table compiles nothing.
"""
