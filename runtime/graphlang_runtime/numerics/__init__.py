"""Arithmetic that machines lack, written once in the kernel IR for every device."""
