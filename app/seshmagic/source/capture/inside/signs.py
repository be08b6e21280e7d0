"""Signs, in a command line, of an agent that no shim or hook of ours will see.

A sign is `where/what`, such as `local/gemini`, `ssh/claude` or `docker/OPENAI_API_KEY`. It holds only names
from the tables here, so no prompt or key reaches the journal.
"""

import re

from .arguments import CODEX_HOOKS_OPTION, OBSERVED, UNOBSERVED, starts_agent, subcommand_of
from .shell import inline_script, simple_commands

_AGENTS = (*OBSERVED, *UNOBSERVED)
_PACKAGES = {
    "aider-chat": "aider",
    "claude-code": "claude",
    "gemini-cli": "gemini",
    "opencode-ai": "opencode",
    "qwen-code": "qwen",
}
_INTERPRETER = re.compile(r"(.*/)?((ba|da)?sh|bun|deno|node|[pP]ython[\d.]*)|-(?![a-z]*[ce]$|-eval$).*")
"""An interpreter or one of its options, but not one such as `-c`, after which comes code and no program."""
_RUNNER = re.compile(
    rf"{_INTERPRETER.pattern}|\w+=.*|\d+[smh]?"
    r"|-.*|(.*/)?(bunx|dlx|env|exec|nohup|npm|npx|pipx|pnpm|run|sudo|timeout|tool|uv|uvx|yarn)"
)
"""The words that may come before the program in, say, `timeout 5m npx -y PROGRAM`."""

_LAUNCHERS = {
    "apptainer", "container", "devcontainer", "docker", "docker-compose", "finch", "incus", "kubectl", "lxc",
    "nerdctl", "podman", "singularity", "ssh",
}  # fmt: skip
_SSH_SWITCH = re.compile(r"-[46AaCfGgKkMNnqsTtVvXxYy]|-..+")
_CONTAINER_SWITCH = re.compile(
    r"-[diPqTt]|-[^-].+|--.*=.*|--no-.*|--(attach|build|detach|init|interactive|privileged|publish-all|quiet"
    r"|read-only|remove-orphans|rm|service-ports|stdin|tty)",
    re.DOTALL,
)
"""Options that do not take the next word as their value."""
_MODEL_KEY = re.compile(
    r"(?:ANTHROPIC|CODEX|CURSOR|GEMINI|OPENAI|OPENROUTER|XAI)_API_KEY|CLAUDE_CODE_OAUTH_TOKEN"
)
_AGENT_HOME = re.compile(r"/\.(claude|codex|gemini)/?(?:[:,]|$)")


def sign_of_agent(command: list[str]) -> str | None:
    program, *arguments = _without(_INTERPRETER, command) or [""]
    name = program.rpartition("/")[2]
    if name in _LAUNCHERS:
        what = _launched_by(name, arguments)
        return what and f"{name}/{what}"
    if " " in program and not program.startswith("/"):
        return None  # A title that the process gave itself.
    agent = _agent(program, arguments)
    if agent == "claude":
        # It reports through its hooks however it was started, unless they are off. Then only a shim names it.
        return "local/claude" if "--bare" in arguments and "--session-id" not in arguments else None
    if agent == name == "codex" and subcommand_of(name, arguments) in ("exec", "e"):
        is_hooked = any(argument.startswith(CODEX_HOOKS_OPTION) for argument in arguments)
        return None if is_hooked else "local/codex"
    return f"local/{agent}" if agent in UNOBSERVED else None


def _agent(program: str, arguments: list[str]) -> str | None:
    """By the name of the program, or of the npm package that it lies in."""
    package = re.match(r".*node_modules/(?:@[^/]+/)?([^/.][^/]*)", program)
    for word in (program.rpartition("/")[2].partition("@")[0], package[1] if package else ""):
        if (name := _PACKAGES.get(word, word)) in _AGENTS:
            return name if starts_agent(name, arguments) else None
    return None


def _launched_by(launcher: str, arguments: list[str]) -> str | None:
    """The agent that a container or another machine is told to run, or else what it is given for one."""
    if launcher == "ssh":
        _, operands = _options(_SSH_SWITCH, arguments)
        return _agent_in_text(" ".join(operands[1:]))
    verb = next((index for index, word in enumerate(arguments) if word in ("run", "exec")), None)
    if verb is None:
        return None
    options, operands = _options(_CONTAINER_SWITCH, arguments[verb + 1 :])
    image, *command = operands or [""]
    if launcher == "kubectl" and "--" in command:
        command = command[command.index("--") + 1 :]
    if "--entrypoint" in options[:-1]:
        command = [options[options.index("--entrypoint") + 1], *command]
    elif not command or command[0].startswith("-") or launcher == "devcontainer":
        # The image runs its own program, and is often named after it, as `claude-sandbox` is.
        command = [re.split(r"[-_:@]", image.rpartition("/")[2])[0], *command]
    if agent := _agent_in_command(command):
        return agent
    for option in options:
        if key := _MODEL_KEY.search(option):
            return key[0]
        if home := _AGENT_HOME.search(option):
            return home[1]
    return None


def _agent_in_text(text: str) -> str | None:
    return next(filter(None, map(_agent_in_command, simple_commands(text))), None)


def _agent_in_command(command: list[str]) -> str | None:
    if (text := inline_script(command)) is not None:
        return _agent_in_text(text)
    program, *arguments = _without(_RUNNER, command) or [""]
    if (name := program.rpartition("/")[2]) in _LAUNCHERS:
        return _launched_by(name, arguments)
    return _agent(program, arguments)


def _options(switch: re.Pattern[str], arguments: list[str]) -> tuple[list[str], list[str]]:
    """The leading options with their values, and the rest."""
    end = 0
    while end < len(arguments) and arguments[end].startswith("-"):
        end += 1 if switch.fullmatch(arguments[end]) else 2
    return arguments[:end], arguments[end:]


def _without(leading: re.Pattern[str], words: list[str]) -> list[str]:
    start = next((index for index, word in enumerate(words) if not leading.fullmatch(word)), len(words))
    return words[start:]
