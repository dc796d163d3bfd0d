"""Makes a failing program smaller."""

import re

from .operands import is_static
from .program import INEXACT


def shrink(program, fails):
    """A step that leaves a name undefined is turned down by `fails`, as the program then fails in another way."""
    while True:
        before, position = program, 0
        while position < len(options := list(_smaller(program))):
            if fails(options[position]):
                program = options[position]
            else:
                position += 1
        if program is before:
            return program


def _smaller(program):
    lines, outputs = program.lines, program.outputs
    if program.donate:
        yield program._replace(donate=[])
    for k in range(len(outputs) if outputs[1:] else 0):
        yield program._replace(outputs=outputs[:k] + outputs[k + 1 :])
    variables = {x.name: x for x in program.variables}
    for k, line in reversed(list(enumerate(lines))):
        if line.lstrip().startswith("}"):
            continue
        closing = re.match(" *", line)[0] + "}"
        end = lines.index(closing, k) if " {" in line else k
        rest = program._replace(lines=lines[:k] + lines[end + 1 :])
        yield rest
        if end > k:
            yield program._replace(lines=lines[:k] + [inner[2:] for inner in lines[k + 1 : end]] + lines[end + 1 :])
        elif (x := variables.get(line.split()[0])) and x not in program.inputs:
            if is_static(x.shape) and x.kind != INEXACT:
                yield rest._replace(inputs=[*program.inputs, x])
            yield program._replace(lines=lines[: k + 1], outputs=[x]) if lines[k + 1 :] and line[0] != " " else rest
    for x in program.inputs:
        if len(re.findall(rf"\b{x}\b", str(program))) == 1:
            others = [other for other in program.inputs if other != x]
            yield program._replace(inputs=others, donate=[name for name in program.donate if name != x.name])
