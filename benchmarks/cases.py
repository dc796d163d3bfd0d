"""The groups of cases, and how a command chooses among them."""

from typing import NamedTuple

import mixed
import pipelines
import single_ops

GROUPS = {"single": single_ops.CASES, "pipelines": pipelines.CASES, "mixed": mixed.CASES}
SIZES = ("small", "large")


class Row(NamedTuple):
    group: str
    name: str
    size: str

    @property
    def case(self):
        return GROUPS[self.group][self.name]

    def inputs(self):
        return self.case.inputs(self.size == "large")

    def __str__(self):
        return f"{self.name}, {self.size}"


def parse_options(parser, groups=tuple(GROUPS), sizes=SIZES):
    """The parser's own options, and the rows that are asked for."""
    parser.add_argument("only", nargs="?", default="", help="a part of the names of the cases to run")
    parser.add_argument("--group", nargs="+", choices=GROUPS, default=groups)
    parser.add_argument("--size", nargs="+", choices=SIZES, default=sizes)
    options = parser.parse_args()
    names = [(group, name) for group in options.group for name in GROUPS[group] if options.only in name]
    if not names:
        parser.error("no case has such a name")
    return options, [Row(group, name, size) for group, name in names for size in options.size]
