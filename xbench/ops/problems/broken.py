"""What stands for a problem that does not load, so that it can have a row."""

from collections.abc import Iterator, Mapping, Sequence

from xbench.dtypes import parse_dtype
from xbench.errors import UsageError
from xbench.ops.interface import OpCase, Operand, Operation, Signature
from xbench.schema.case import Case


class BrokenProblem(Operation):
    is_problem = True

    def __init__(self, name: str, error: str) -> None:
        self.name, self.error = name, error

    def case(self, shape: Sequence[int], dtype: object, params: Mapping[str, object]) -> Case:
        return Case(op=self.name, shape=(), dtype=parse_dtype(dtype))

    def inputs(self, case: Case) -> dict[str, Operand]:
        raise UsageError(self.error)

    def for_case(self, case: Case, signature: Signature | None = None) -> OpCase:
        raise UsageError(self.error)

    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        raise UsageError(self.error)
