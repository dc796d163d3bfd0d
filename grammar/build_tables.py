"""A hook of the build, which puts the parsers' tables beside their grammars."""

import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Tables(BuildHookInterface):
    def initialize(self, version, build_data):
        sys.path.insert(0, str(Path(__file__).parent))
        from graphlang_grammar import parser, stablehlo

        parser.reader()
        stablehlo.reader()
