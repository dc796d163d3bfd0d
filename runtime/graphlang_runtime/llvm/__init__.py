"""Kernel IR to LLVM IR: what every device shares."""
