"""The flags that say which cases to run. An op's parameters become flags automatically."""

from __future__ import annotations

import typing
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xbench.cli.options import Command
from xbench.errors import UsageError
from xbench.ops.interface import Operation
from xbench.ops.registry import all_ops, find_op, forward_name, is_op_file
from xbench.ops.traced.op import TracedOp

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from xbench.cases.selection import Selection

_PARAMETER = "parameter_"
_ALIASES = {"residual": ["--add-residual"]}
# These flags are newer than the plugin interface, so an op's parameter of the same name wins.
_NEWER_FLAGS = {
    "--resume",
    "--hosts",
    "--ray",
    "--layouts",
    "--size",
    "--precision",
    "--workloads",
    "--watch",
    "--explain",
    "--backward",
}
_FILE = click.Path(path_type=Path)


def _case_options() -> list[click.Parameter]:
    def listed(*names: str, metavar: str = "SIZES", help: str) -> click.Option:
        return click.Option(names, multiple=True, metavar=metavar, help=help)

    def files(name: str, metavar: str, help: str) -> click.Option:
        return click.Option([name], type=_FILE, multiple=True, metavar=metavar, help=help)

    return [
        click.Argument(["op"], required=False),
        listed("--batch", help="Such as 2, or 1,4, or 8..128+8, or 1..256*2.  [default: 2]"),
        listed("--seq", help="[default: 1024]"),
        listed("--hidden", "--hidden-size", help="[default: 4096]"),
        listed("--num-tokens", help="The shape is this × hidden."),
        listed("--shape", metavar="AxB,…", help="Whole shapes, such as 2x64x256."),
        listed("--size", metavar="NAME=SIZES", help="A keyword of make_inputs, as k=1024,4096."),
        listed("--dtype", metavar="A,B", help="float16, bfloat16, float32.  [default: float16]"),
        click.Option(["--backward"], is_flag=True, help="The op's backward pass alone."),
        click.Option(
            ["--suite"],
            multiple=True,
            metavar="A,B",
            help="Names, a TOML file, or `all` for those of the norms and softmax. The other "
            "flags then pick among its cases.",
        ),
        files("--shapes", "CSV", help="Shapes from a spreadsheet."),
        files("--model", "PATH", help="The norm of a Hugging Face config.json."),
        files("--workloads", "FILE", help="A Definition's cases, as JSON Lines."),
        files("--inputs", "FILE", help="Tensors from a .safetensors."),
    ]


def _with_flags(op: Operation) -> dict[str, FieldInfo]:
    sizes = op.sizes if isinstance(op, TracedOp) else ()
    return {name: field for name, field in op.Parameters.model_fields.items() if name not in sizes}


def _parameter_options(taken: set[str], named: set[str]) -> list[click.Parameter]:
    """The first op to ask for a flag gets it: one that is named, then ours, then the plugins'."""
    options: dict[str, click.Option] = {}
    for op in sorted(all_ops().values(), key=lambda op: op.name not in named):
        for name, field in _with_flags(op).items():
            flag, key = f"--{name.replace('_', '-')}", _PARAMETER + name
            if flag in taken and op.name in named:
                raise UsageError(f"{op.name}'s parameter {name} clashes with {flag}: rename it.")
            if flag in taken or any(flag in o.opts + o.secondary_opts for o in options.values()):
                continue
            owners = [each.name for each in all_ops().values() if name in _with_flags(each)]
            text = f"{field.description or ''} For {', '.join(owners)}.".strip()
            if field.annotation is bool:
                names = [key, f"{flag}/--no-{flag[2:]}", *_ALIASES.get(name, [])]
                options[name] = click.Option(names, default=None, help=text)
            else:
                metavar = "|".join(map(str, typing.get_args(field.annotation))) or "N"
                options[name] = click.Option([key, flag], multiple=True, metavar=metavar, help=text)
    return list(options.values())


class CaseCommand(Command):
    """Its callback gets one `selection` in place of these flags."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._own = self.params

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        fixed = _case_options()
        options = [p for p in (*fixed, *self._own) if isinstance(p, click.Option)]
        takes_value = {name for option in options if not option.is_flag for name in option.opts}
        # A user's op brings flags of its own, so it is loaded before the others are read.
        named = {
            forward_name(find_op(word).name)
            for before, word in zip(["", *args], args, strict=False)
            if before not in takes_value
            and word[:1] != "-"
            and (is_op_file(word) or forward_name(word) in all_ops())
        }
        overridden = _NEWER_FLAGS & {
            f"--{name.replace('_', '-')}" for op in named for name in _with_flags(find_op(op))
        }
        fixed, own = (
            [option for option in each if overridden.isdisjoint(option.opts)]
            for each in (fixed, self._own)
        )
        taken = {name for option in options for name in option.opts} - overridden
        if not any("help" in find_op(op).defaults() for op in named):
            taken.add("--help")
        self.params = [*fixed, *_parameter_options(taken, named), *own]
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            size = error.option_name.removeprefix("--").replace("-", "_")
            if any(
                isinstance(op := find_op(each), TracedOp) and size in op.sizes for each in named
            ):
                raise UsageError(f"{size} is a size, so give it as --size {size}=N.") from None
            raise

    def invoke(self, ctx: click.Context) -> Any:
        ctx.params["selection"] = _selection(ctx.params)
        return super().invoke(ctx)


def _selection(flags: dict[str, Any]) -> Selection:
    """Removes the case flags from `flags`."""
    from xbench.cases.selection import Selection
    from xbench.cases.sweep import parse_named_sizes, parse_shapes, parse_sizes

    def parsed(name: str, parse: Callable[[str], list[Any]]) -> list[Any]:
        try:
            return [value for text in flags.pop(name) for value in parse(text)]
        except UsageError as error:
            raise UsageError(f"--{name.replace('_', '-')}: {error}") from None

    def words(text: str) -> list[str]:
        return [word.strip() for word in text.split(",")]

    params = {}
    for key in [key for key in flags if key.startswith(_PARAMETER)]:
        values = parsed(key, words) if isinstance(flags[key], tuple) else [flags.pop(key)]
        if values not in ([], [None]):
            params[key.removeprefix(_PARAMETER)] = values
    try:
        sizes = parse_named_sizes(flags.pop("size", ()))
    except UsageError as error:
        raise UsageError(f"--size: {error}") from None
    return Selection(
        sizes=sizes,
        op=flags.pop("op"),
        shapes=parsed("shape", parse_shapes),
        batch=parsed("batch", parse_sizes),
        seq=parsed("seq", parse_sizes),
        hidden=parsed("hidden", parse_sizes),
        num_tokens=parsed("num_tokens", parse_sizes),
        dtypes=parsed("dtype", words),
        params=params,
        suite=flags.pop("suite"),
        shapes_file=flags.pop("shapes"),
        model=flags.pop("model"),
        inputs=flags.pop("inputs"),
        workloads=flags.pop("workloads", ()),
        backward=flags.pop("backward", False),
    )
