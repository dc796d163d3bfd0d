"""How everything here is timed."""

import statistics
import time

SECONDS = 0.3
BATCH_SECONDS = 1e-3


def median_seconds(call):
    """The median over batches of calls, after a warm-up. Each result is dropped before the next call."""

    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    batch(3)
    count = max(1, int(BATCH_SECONDS / batch(3)))
    samples, end = [], time.perf_counter() + SECONDS
    while len(samples) < 7 or time.perf_counter() < end:
        samples.append(batch(count))
    return statistics.median(samples)


def show(seconds):
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
