"""How a message names an option: as a keyword in Python, and as a flag on the command line."""

from contextvars import ContextVar

as_flags = ContextVar("as_flags", default=False)


def option(name: str, value: object = ...) -> str:
    if not as_flags.get():
        return f"{name}=..." if value is ... else f"{name}={value!r}"
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag}" if value is ... else f"--{flag} {value}"
