"""Prints the results that run.py saved as Markdown tables, and plots them."""

import argparse
import json
import statistics
from pathlib import Path

from timing import heading, row, show, summary

TITLES = {"single": "Single ops", "pipelines": "Pipelines", "mixed": "Mixed graphs"}
STYLES = {"small": {"marker": "o", "color": "#d9822b"}, "large": {"marker": "s", "color": "#2b6cb0"}}


def speed_up(record):
    """Over the fastest peer."""
    ours, *peers = record["seconds"].values()
    return min(filter(None, peers)) / ours if ours and any(peers) else None


def groups(results):
    found = {title: [r for r in results["cases"] if r["group"] == group] for group, title in TITLES.items()}
    return {title: records for title, records in found.items() if records}


def print_summary(title, records):
    if ratios := {f"{r['name']}, {r['size']}": speed_up(r) for r in records if speed_up(r)}:
        print(f"\n{title}: {summary(ratios)}.")


def print_tables(results):
    print(f"{results['machine']}, {', '.join(map(' '.join, results['versions'].items()))}.")
    for title, records in groups(results).items():
        heading([title, "Size"], [*results["versions"], "Speed-up"])
        for record in records:
            ratio = speed_up(record)
            row(
                record["name"],
                record["size"],
                *map(show, record["seconds"].values()),
                f"{ratio:.2f}x" if ratio else "-",
            )
        print_summary(title, records)
    for size in STYLES:
        print_summary(f"All {size}", [record for record in results["cases"] if record["size"] == size])
    print_summary("Over all", results["cases"])


def plot(results, path):
    """A line for each case, with a mark for each size."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    labels, titles, points = [], [], {size: [] for size in STYLES}
    for title, records in groups(results).items():
        records = list(filter(speed_up, records))
        titles.append(len(labels))
        labels.append(f"{title}: {statistics.geometric_mean(map(speed_up, records)):.1f}x")
        for record in records:
            labels += [record["name"]] * (labels[-1] != record["name"])
            points[record["size"]].append((speed_up(record), len(labels) - 1))
    figure = Figure((7, 0.9 + 0.19 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="0.3", linewidth=1)
    for size, style in STYLES.items():
        if points[size]:
            axes.plot(*zip(*points[size]), linestyle="", markersize=5, label=size, **style)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.3g}x")
    axes.set_xlabel("Speed-up over the fastest peer")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    for position in titles:
        axes.get_yticklabels()[position].set_fontweight("bold")
    axes.tick_params(length=0)
    axes.grid(color="0.92")
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--plot", type=Path, help="where to draw them, as .svg or .png")
    options = parser.parse_args()
    print_tables(results := json.loads(options.json.read_text()))
    if options.plot:
        plot(results, options.plot)
