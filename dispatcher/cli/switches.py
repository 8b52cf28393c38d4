"""Boolean flags as Go programs take them, so that arguments written for Karmada carry over."""

from typing import Any

from typer.core import TyperCommand

_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_FALSE = ("0", "f", "F", "false", "FALSE", "False")


class GoSwitches(TyperCommand):
    """`--flag=true` stands for `--flag`, and `--flag=false` for `--no-flag`, where both exist."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spellings = {
            f"{param.opts[0]}={word}": flag
            for param in self.params
            if param.secondary_opts
            for words, flag in ((_TRUE, param.opts[0]), (_FALSE, param.secondary_opts[0]))
            for word in words
        }
        return super().parse_args(ctx, [spellings.get(each, each) for each in args])
