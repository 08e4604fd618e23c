"""What code may import or open, as far as can be told without running it."""

import dis
import re
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass, field

from envfarm._trainer.project import modules

_LONGEST_WORD = 255
_LONGEST_PATH = 3000
_MOST_WORDS = 10_000
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_IMPORTERS = {"import_module", "__import__"}

_ENTRY_POINT = re.compile(r"([A-Za-z_]\w*)[\w.]*:[\w./-]+")
_FROM = re.compile(r"from[ \t]+(\w+)[\w.]*[ \t]+import\b")
_IMPORT = re.compile(r"import[ \t]+([\w., \t]+)")
_IMPORT_CALL = re.compile(r"""import(?:_module|__)\(\s*f?["'](\w+)""")
_QUOTED = re.compile(r"""["']([\w./:{} -]{1,255})["']""")


def _packages_holding(path: str) -> Iterator[str]:
    """A package may do no more than register a library's env with a model file of its own."""
    folder = ""
    for name in path.split("/")[1:]:
        folder += f"/{name}"
        if name in sys.modules and (module := modules.locate(name)) and folder in module.folders:
            yield name


@dataclass
class Needs:
    modules: set[str] = field(default_factory=set)
    """Names of top-level modules. Some may be no module's."""
    words: set[str] = field(default_factory=set)
    """Short strings, of which some may be paths."""
    scripts: set[str] = field(default_factory=set)
    """The files of functions that travel by value and use `__file__`."""

    def add_module(self, name: str) -> None:
        self.modules.add(name.partition(".")[0])

    def add_word(self, word: str) -> None:
        if len(word) > (_LONGEST_PATH if word.startswith("/") else _LONGEST_WORD):
            return
        if len(self.words) < _MOST_WORDS:
            self.words.add(word)
        if ":" in word and (match := _ENTRY_POINT.fullmatch(word)):
            self.modules.add(match[1])
        if word.startswith("/"):
            self.modules.update(_packages_holding(word))

    def add_code(self, code: types.CodeType) -> None:
        """The imports in a function that travels by value."""
        if _IMPORT_NAME in code.co_code[::2]:
            for instruction in dis.get_instructions(code):
                if instruction.opcode == _IMPORT_NAME:
                    self.add_module(instruction.argval)
        if "__file__" in code.co_names:
            self.scripts.add(code.co_filename)
        if not _IMPORTERS.isdisjoint(code.co_names):
            for constant in code.co_consts:
                if isinstance(constant, str):
                    self.add_module(constant)

    def add_source(self, text: str) -> None:
        """The same for a file. Patterns find a little too much, and are far quicker than `ast`."""
        self.modules.update(_FROM.findall(text), _IMPORT_CALL.findall(text))
        for match in _IMPORT.finditer(text):
            before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()].rstrip()
            if not before or before[-1] in ":;":
                for clause in filter(str.strip, match[1].split(",")):
                    self.add_module(clause.split()[0])
        for word in _QUOTED.findall(text):
            self.add_word(word)
