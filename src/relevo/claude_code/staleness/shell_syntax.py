"""Splits a shell command into pipelines of simple commands. Nothing is ever run.

A regular expression finds the words and the operators, since `shlex` alone forgets which were quoted. `shlex` then
unquotes each word. What only a shell could work out, such as a variable, is marked as unknown and never guessed.
"""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from typing import Self

_MAX_COMMAND_CHARS = 100_000
_MAX_TOKENS = 2000
_MAX_WORD_CHARS = 500
"""`shlex` is slow, and a longer word is a program or a message."""
_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t]|\\\n)++|\#[^\n]*+)
    |(?P<redirect>(?:\d|&)?(?:>>|>&|>\||>|<<<|<<-?|<))
    |(?P<operator>&&|\|\||\|&?|[;&()\n])
    |(?P<word>(?:'[^']*+'|"(?:\$\([^()]*+\)|[^"\\]|\\.)*+"|\\.|`[^`]*+`|\$\([^()]*+\)|[^\s'"\\`;&|()<>])++)""",
    re.VERBOSE | re.DOTALL,
)
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-? ?(['\"\\]?)(\w++)['\"]?[^\n]*+\n")
_LITERAL = re.compile(r"""'[^']*+'|\\.|"(?:[^"\\$`]|\\[^$`\n]|\$(?=["|)]))*+\"""", re.DOTALL)
_PLAIN = re.compile(r"[\w./,:=+@%-]+")
_SIMPLY_QUOTED = re.compile(r"""'[^']*'|"[^"\\$`]*\"""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = ("if", "then", "elif", "else", "fi", "for", "while", "until", "do", "done", "case", "{", "}", "!")


class Word(str):
    """An argument without its quotes."""

    is_glob = False
    is_known = True
    """False if the shell would have put something else in its place."""

    @classmethod
    def parse(cls, source: str) -> Self:
        if _PLAIN.fullmatch(source):
            return cls(source)
        if _SIMPLY_QUOTED.fullmatch(source):
            return cls(source[1:-1])
        bare = _LITERAL.sub("", source)
        if len(source) > _MAX_WORD_CHARS or re.search(r"""[$`"]|\{.*\}|^~[^/]""", bare):
            word = cls(source)
            word.is_known = False
            return word
        word = cls("".join(shlex.split(source)))
        word.is_glob = any(mark in bare for mark in "*?[")
        return word


@dataclass(eq=False)
class ShellPipeline:
    """Simple commands joined by `|`. Each is a list of words."""

    stages: list[list[Word]] = field(default_factory=lambda: [[]])
    cwd: str | None = None
    """None after a `cd` that cannot be followed."""
    after: str = ";"
    """The operator before it."""
    target: Word | None = None
    """The file after `>` or `>>`."""
    appends: bool = False
    document: str | None = None
    """Its here-document, if the shell passes that on as it is."""

    def path(self, name: str) -> str | None:
        """Where a name leads, if that is known."""
        if not name or (isinstance(name, Word) and not name.is_known):
            return None
        if name.startswith(("/", "~/")):
            return posixpath.normpath(name)
        return self.cwd and posixpath.normpath(posixpath.join(self.cwd, name))


@dataclass
class ShellScript:
    """All of one call of the Bash tool."""

    pipelines: list[ShellPipeline]
    cwd: str | None
    """Where it leaves the shell."""
    is_straight: bool = True
    """True if each pipeline ran at most once and in order: no loop, branch, subshell or background job."""

    def has_run(self, place: int) -> bool:
        """Whether a pipeline has certainly run, if the call succeeded. Every part of the last `&&` chain has."""
        operators = {pipeline.after for pipeline in self.pipelines[place:]}
        return self.is_straight and (self.pipelines[place].after in (";", "\n") or operators == {"&&"})


def parse_script(command: str, cwd: str | None) -> ShellScript:
    """As much of a command as can be parsed."""
    script = ShellScript([ShellPipeline(cwd=cwd)], cwd, is_straight=len(command) <= _MAX_COMMAND_CHARS)
    text, documents = _split_here_documents(command if script.is_straight else "")
    position, redirect = 0, ""
    for _ in range(_MAX_TOKENS):
        token = _TOKEN.match(text, position)
        if token is None:
            break
        position = token.end()
        if token.lastgroup == "redirect":
            redirect = token[0]
            if redirect == "<<":
                script.pipelines[-1].document = documents.get(token.start())
        elif token.lastgroup == "operator":
            _on_operator(script, token[0])
        elif token.lastgroup == "word" and redirect:
            _on_redirect(script.pipelines[-1], redirect, Word.parse(token[0]))
            redirect = ""
        elif token.lastgroup == "word":
            _on_word(script, token[0])
    if position < len(text):
        script.is_straight = False
        script.pipelines[-1] = ShellPipeline()
    _on_operator(script, ";")
    script.pipelines = [pipeline for pipeline in script.pipelines if pipeline.stages[0]]
    return script


def _split_here_documents(text: str) -> tuple[str, dict[int, str]]:
    """The text without them, and each literal one by the place of its `<<` in that."""
    kept, documents = "", {}
    position = 0
    while opening := _HERE_DOCUMENT.search(text, position):
        kept += text[position : opening.end()]
        closing = re.compile(rf"^\t*{opening[2]}$", re.MULTILINE).search(text, opening.end())
        if closing and closing[0] == opening[2]:
            body = text[opening.end() : closing.start()]
            if opening[1] or not re.search(r"[$`\\]", body):
                documents[len(kept) - len(opening[0])] = body
        position = closing.end() if closing else len(text)
    return kept + text[position:], documents


def _on_word(script: ShellScript, source: str) -> None:
    words = script.pipelines[-1].stages[-1]
    if not words and source in _KEYWORDS:
        script.is_straight = False
    elif words or not (_ASSIGNMENT.match(source) or source in ("sudo", "command")):
        words.append(Word.parse(source))


def _on_redirect(pipeline: ShellPipeline, redirect: str, word: Word) -> None:
    if redirect == "<" and len(pipeline.stages) == 1:
        pipeline.stages[0].append(word)  # The programs that matter here read it as they would an operand.
    elif "<" in redirect:
        pipeline.stages[-1].append(Word.parse("$INPUT"))
    elif not redirect.startswith("2"):
        pipeline.target, pipeline.appends = word, redirect.endswith(">>")
        if redirect.endswith(">&"):
            pipeline.target = Word(f"/dev/fd/{word}")


def _on_operator(script: ShellScript, operator: str) -> None:
    last = script.pipelines[-1]
    if operator in ("|", "|&"):
        last.stages.append([])
        return
    if operator == "\n" and not last.stages[-1]:
        return  # The line ended in an operator.
    program, *arguments = last.stages[0] or [Word()]
    if program in ("cd", "pushd", "popd"):
        is_plain = program == "cd" and len(arguments) == 1 and last.after != "||" and len(last.stages) == 1
        is_plain = is_plain and not arguments[0].is_glob and not arguments[0].startswith(("-", "~"))
        script.cwd = last.path(arguments[0]) if is_plain else None
    if operator == ")" and any(each.cwd != script.cwd for each in script.pipelines):
        script.cwd = None  # A subshell may have undone a `cd`.
    if operator in ("(", ")", "&"):
        script.is_straight = False
    script.pipelines.append(ShellPipeline(cwd=script.cwd, after=operator))
