"""Lines of C whose names are not yet chosen.

In a line, ``$7`` stands for the symbol of that number, and ``@name`` for a name at file scope,
which gets the file's prefix. So unused declarations can be dropped, and two functions compared,
before anything is named. No text from the user is ever part of a line's code.
"""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ..arena.names import UniqueNames, comment, identifier_stem
from .values import Level, Value

TOKEN = re.compile(r"\$\d+")
_OPENING = re.compile(r"(@@UNROLL )?(for|if) .*\{")
_PLUS_NEGATIVE = re.compile(r"\+ -(\d[\w.]*)(?![\w.]| [*/%])")
_TIGHT = re.compile(r"\[[^][]{1,60}\]| \* | [<>=]= ")
_COUNTER = re.compile(r"for \(\w+ (\$\d+)")
_WIDTH = 100
_KEYWORDS = """asm auto bool break case char const constexpr continue default do double else enum
extern false float for goto if inline int long nullptr register restrict return short signed sizeof
static struct switch true typedef typeof union unsigned void volatile while alignas alignof
static_assert thread_local typeof_unqual"""
_MACROS = "errno i386 linux math_errhandling mips sparc sun unix"
# What math.h declares, for each type of float, and the generated code may call.
MATH_FUNCTIONS = """acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp2 fabs
floor fma fmod hypot log log10 log1p log2 nearbyint nextafter pow sin sinh sqrt tan tanh
trunc""".split()  # noqa: SIM905
_RESERVED = {*_KEYWORDS.split(), *_MACROS.split(), *MATH_FUNCTIONS}
_RESERVED |= {f"{name}f" for name in MATH_FUNCTIONS}


@dataclass(frozen=True)
class Line:
    """One line of a function.

    `declares` is the symbol that it exists for, and `value` what a constant is declared as.
    `writes` is the array that it stores to. `is_array` says that it declares one.
    """

    depth: int
    code: str
    declares: str = ""
    writes: str = ""
    value: Value | None = None
    remark: str = ""
    is_array: bool = False

    @property
    def variable(self) -> str:
        """The symbol that it declares, even as the counter of a loop; else nothing."""
        counter = _COUNTER.search(self.code)
        return counter[1] if counter else self.declares


def tidied(lines: list[Line]) -> list[Line]:
    """`lines` with no more declarations than a reader or the compiler needs."""
    lines, kept = _without_unused(lines), list[Line]()
    mentions = Counter(token for line in lines for token in TOKEN.findall(line.code))
    for line in lines:
        while kept and mentions[kept[-1].declares] == 2 and (both := _merged(kept[-1], line)):
            kept.pop()
            line = both
        kept.append(line)
    return kept


def _merged(declaration: Line, line: Line) -> Line | None:
    """`line` with a constant written out, if that stands alone there and the result is short."""
    value, token = declaration.value, re.escape(declaration.declares)
    if value is None or len(TOKEN.sub("$", line.code + value.text)) > _WIDTH // 2 + 10:
        return None
    if line.code.startswith("if "):
        place = (
            rf"(?<=^if \(){token}(?=\) {{)" if value.level == Level.TEST or value.facts else None
        )
    elif line.writes:
        place = rf"(?<== ){token};|(?<=\)){token};" if value.level == Level.ATOM else None
    else:
        place = rf"(?<=, ){token}(?=[,)])" if line.code.startswith("#") else None
    found = re.search(place, line.code) if place else None
    if found is None:
        return None
    end = found.start() + len(declaration.declares)
    return replace(line, code=line.code[: found.start()] + value.text + line.code[end:])


def _without_unused(lines: list[Line]) -> list[Line]:
    """`lines` without the declarations that nothing uses, and the blocks that are then empty."""
    used: set[str] = set()
    kept: list[Line] = []
    for line in reversed(lines):
        if line.declares and line.declares not in used:
            continue
        if line.code == "} else {" and kept[-1].code == "}":
            continue
        if _OPENING.fullmatch(line.code) and kept and kept[-1].code == "}":
            kept.pop()
            continue
        used.update(TOKEN.findall(line.code))
        kept.append(line)
    kept.reverse()
    # An array whose readers were folded away goes with its stores. Compilers would warn of it.
    unread = {line.declares for line in kept if line.is_array}
    for line in kept:
        unread -= set(TOKEN.findall(line.code)) - {line.declares, line.writes}
    return _without_unused([line for line in kept if line.writes not in unread]) if unread else kept


def tokens_in(lines: Iterable[Line]) -> list[str]:
    """The symbols that `lines` mention, in order."""
    return list(dict.fromkeys(token for line in lines for token in TOKEN.findall(line.code)))


class Namer:
    """Makes distinct, harmless identifiers of any text."""

    def __init__(self, prefix: str, taken: Iterable[str] = ()) -> None:
        self._prefix, self._names = f"{prefix.lower()}_", UniqueNames()
        for name in taken:
            self._names.claim(name, "v")

    def claim(self, hint: str) -> str:
        """A new identifier that resembles `hint`. Lower case keeps it apart from most macros."""
        name = self._names.claim(identifier_stem(hint, "v").lower(), "v")
        clashes = name in _RESERVED or name.endswith("_t") or name.startswith(self._prefix)
        return f"{name}_" if clashes else name


def local_names(lines: list[Line], hint_of: Callable[[str], str], namer: Namer) -> dict[str, str]:
    """Names for what `lines` declare. A name is free again once its block has ended."""
    names, claimed, depths = {}, defaultdict[str, list[str]](list), dict[str, int]()
    for line in lines:
        if line.code.startswith("}"):
            depths = {name: depth for name, depth in depths.items() if depth <= line.depth}
        if token := line.variable:
            alike = claimed[hint_of(token)]
            if (name := next((each for each in alike if each not in depths), None)) is None:
                alike.append(name := namer.claim(hint_of(token)))
            names[token], depths[name] = name, line.depth + (not line.declares)
    return names


def remark(text: str) -> str:
    """A comment that holds any `text`, and nothing that would be taken for the prefix."""
    return comment(text).replace("@", "\\u0040")


def with_prefix(text: str, prefix: str) -> str:
    """`text` with its names at file scope written out."""
    return text.replace("@@", f"{prefix.upper()}_").replace("@", f"{prefix}_")


def render(lines: Iterable[Line], names: dict[str, str], prefix: str) -> str:
    """`lines` as text, with each symbol replaced by its entry in `names`."""
    text = []
    for line in lines:
        indent = "    " * line.depth
        if line.remark:
            text.append(indent + remark(line.remark))
        code = TOKEN.sub(lambda token: names[token[0]], line.code)
        text.append(wrapped(_PLUS_NEGATIVE.sub(r"- \1", code), indent, prefix))
    return "\n".join(text)


def wrapped(code: str, indent: str, prefix: str) -> str:
    """`code`, broken at spaces if it is too long for one line. Products stay whole."""
    code = re.sub("@+", lambda mark: mark[0] + "\1" * len(prefix), code)  # room for the prefix
    if len(indent + code) > _WIDTH:
        code = _TIGHT.sub(lambda part: unbreakable(part[0]), code)
        wrapper = textwrap.TextWrapper(
            _WIDTH - len(indent), "", 8 * " ", break_long_words=False, break_on_hyphens=False
        )
        code = f"\n{indent}".join(wrapper.wrap(code))
    return indent + code.replace("\0", " ").replace("\1", "")


def unbreakable(code: str) -> str:
    """`code`, such that `wrapped` keeps it on one line."""
    return code.replace(" ", "\0")
