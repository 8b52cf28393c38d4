"""The few commands that `kubectl exec` finds in a pretend container. None runs on the host."""

import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from itertools import groupby
from pathlib import PurePosixPath

import anyio

from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.sandbox.kubelet_standin.streams import Stdio

_EXIT_MISUSED = 2
_EXIT_NOT_FOUND = 127


class Shell:
    def __init__(self, pod: Json, container: str, stdio: Stdio) -> None:
        self._pod = pod
        self._container = container
        self._stdio = stdio
        self._has_exited = False
        self._commands: dict[str, Callable[[Sequence[str]], Awaitable[int]]] = {
            "cat": self._cat,
            "echo": self._echo,
            "env": self._env,
            "exit": self._exit,
            "hostname": self._hostname,
            "sh": self._sh,
            "sleep": self._sleep,
        }

    async def run(self, words: Sequence[str]) -> int:
        """Returns the exit code."""
        name = PurePosixPath(words[0]).name
        if not (command := self._commands.get("sh" if name == "bash" else name)):
            known = ", ".join(self._commands)
            await self._complain(f"{words[0]}: not found. The sandbox has only {known}")
            return _EXIT_NOT_FOUND
        try:
            return await command(words[1:])
        except (ValueError, IndexError):
            await self._complain(f"{name}: bad arguments")
            return _EXIT_MISUSED

    async def _cat(self, files: Sequence[str]) -> int:
        if files:
            await self._complain(f"cat: {files[0]}: No such file or directory")
            return 1
        async for data in self._stdio.read():
            await self._stdio.write(data)
        return 0

    async def _echo(self, words: Sequence[str]) -> int:
        if words[-1:] == [">&2"]:
            await self._complain(" ".join(words[:-1]))
        else:
            await self._print(" ".join(words))
        return 0

    async def _env(self, _: Sequence[str]) -> int:
        spec = self._pod["spec"]
        containers = (*spec.get("initContainers", ()), *spec["containers"])
        ours = next(each for each in containers if each["name"] == self._container)
        for variable in ours.get("env", ()):
            await self._print(f"{variable['name']}={variable.get('value', '')}")
        return 0

    async def _exit(self, words: Sequence[str]) -> int:
        self._has_exited = True
        return int(words[0]) % 256 if words else 0

    async def _hostname(self, _: Sequence[str]) -> int:
        await self._print(self._pod["spec"].get("hostname") or ObjectKey.of(self._pod).name)
        return 0

    async def _sleep(self, words: Sequence[str]) -> int:
        await anyio.sleep(float(words[0]))
        return 0

    async def _sh(self, words: Sequence[str]) -> int:
        """Runs the script after `-c`, or else its input. It knows only quotes and `;`."""
        exit_code = 0
        async for line in _each(words[1].splitlines()) if words else self._input_lines():
            lexer = shlex.shlex(line, posix=True, punctuation_chars=";")
            lexer.whitespace_split = True
            for is_separator, command in groupby(lexer, lambda word: word == ";"):
                if not is_separator:
                    exit_code = await self.run(list(command))
                if self._has_exited:
                    return exit_code
        return exit_code

    async def _input_lines(self) -> AsyncIterator[str]:
        prompt, rest = b"$ " if self._stdio.is_terminal else b"", b""
        await self._stdio.write(prompt)
        async for data in self._stdio.read():
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                yield line.decode(errors="replace")
            await self._stdio.write(prompt)
        yield rest.decode(errors="replace")

    async def _print(self, line: str) -> None:
        await self._stdio.write(f"{line}\n".encode())

    async def _complain(self, line: str) -> None:
        await self._stdio.write(f"{line}\n".encode(), is_error=True)


async def _each(lines: Sequence[str]) -> AsyncIterator[str]:
    for line in lines:
        yield line
