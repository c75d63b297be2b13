"""The JSON documents of flashinfer-bench and SOL-ExecBench. Other fields are ignored."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator, model_validator


class _Document(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class ConstantAxis(_Document):
    type: Literal["const"]
    value: NonNegativeInt


class VariableAxis(_Document):
    type: Literal["var"]


class DerivedAxis(_Document):
    type: Literal["expr"]
    expression: str


Axis = Annotated[ConstantAxis | VariableAxis | DerivedAxis, Field(discriminator="type")]


class TensorSpec(_Document):
    shape: list[str | NonNegativeInt] | None
    """None for a Python scalar."""
    dtype: str
    description: str | None = None


class Definition(_Document):
    name: str
    axes: dict[str, Axis]
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    reference: str
    """Python source that defines `run`."""
    custom_inputs_entrypoint: str | None = None

    @model_validator(mode="after")
    def _axes_exist(self) -> "Definition":
        for name, spec in (*self.inputs.items(), *self.outputs.items()):
            for axis in map(str, spec.shape or ()):
                if axis not in self.axes and not axis.isdecimal():
                    raise ValueError(f"{name} has the axis {axis!r}, which is not in axes")
        return self


class MadeInput(_Document):
    type: Literal["random", "custom"]


class ScalarInput(_Document):
    type: Literal["scalar"]
    value: bool | int | float


class SavedInput(_Document):
    type: Literal["safetensors"]
    path: str
    tensor_key: str


class Tolerance(_Document):
    max_atol: float = 0.01
    max_rtol: float = 0.01
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


class Workload(_Document):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, Annotated[MadeInput | ScalarInput | SavedInput, Field(discriminator="type")]]
    uuid: str | None = None
    tolerance: Tolerance = Field(default_factory=Tolerance)
    from_trace: bool = False
    """It came inside one of flashinfer-bench's Traces. SOL-ExecBench writes it bare."""


class Source(_Document):
    path: str
    content: str | None = None
    """None for a file beside the Solution."""

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        parsed = PurePosixPath(path)
        if parsed.is_absolute() or ".." in parsed.parts or not parsed.name or "\0" in path:
            raise ValueError(f"{path!r} must be a file's path inside the solution's folder")
        return str(parsed)


class CompileOptions(_Document):
    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = ["-lcuda"]


class BuildSpec(_Document):
    entry_point: str
    """`FILE::FUNCTION`."""
    language: str | None = None
    languages: list[str] = []
    destination_passing_style: bool | None = None
    binding: Literal["torch", "tvm-ffi"] | None = None
    compile_options: CompileOptions | None = None


class Solution(_Document):
    definition: str
    spec: BuildSpec
    sources: list[Source]

    @property
    def entry(self) -> tuple[str, str]:
        """The file and the function."""
        file, _, function = self.spec.entry_point.partition("::")
        return str(PurePosixPath(file)), function or "run"

    @model_validator(mode="after")
    def _has_entry(self) -> "Solution":
        if self.entry[0] not in (source.path for source in self.sources):
            raise ValueError(f"its entry_point names {self.entry[0]}, which is not in sources")
        return self
