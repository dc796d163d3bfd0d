"""The CPU device: SIMD lanes, a thread pool, recycled memory, and an entry function that Python calls directly."""
