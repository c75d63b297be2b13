"""What CANN's compiler refuses in device code and a host compiler takes, read from clang's IR."""

import re
import shutil

import pytest

from tests.support.cann import ROOT, succeed
from tests.support.needs import needs

CLANG = "clang++-19"
# The model's own functions, and what the compiler itself calls.
ALLOWED = re.compile(r"_ZNK?7AscendC|llvm\.|__cxa_|__clang_")


def faults(toolkit, source):
    needs(shutil.which(CLANG), CLANG)
    marked = '-D__aicore__=__attribute__((section("aicore")))'
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-S", "-emit-llvm", "-o", "-", marked]
    text = succeed(CLANG, *flags, *toolkit.includes, "-x", "c++", source)
    functions = re.findall(r"^define [^@]*@(\S+?)\(([^\n]*)\n(.*?)^}", text, re.M | re.S)
    device = {name: body for name, head, body in functions if 'section "aicore"' in head}
    assert device
    found = set()
    for body in device.values():
        if re.search(r"\b(uitofp|fptoui)\b", body):
            found.add("a cast between unsigned and float")
        if re.search(r"\bdouble\b", body):
            found.add("double")
        for callee in re.findall(r"\b(?:call|invoke) [^@\n]*@([\w.$]+)\(", body):
            # A class's implicit constructor runs wherever it is called.
            implicit = re.search(r"^_ZN6xbench.*C2Ev$", callee)
            if not (callee in device or implicit or ALLOWED.match(callee)):
                found.add(f"a call of the host's {callee}")
    return found


@pytest.mark.parametrize("name", ["kernels.asc", "timing_kernels.asc"])
def test_our_kernels_have_none(toolkit, name):
    assert faults(toolkit, ROOT / "native/ascendc" / name) == set()


def test_each_is_found_in_a_broken_kernel(toolkit, tmp_path):
    source = tmp_path / "broken.asc"
    source.write_text(
        'extern "C" float unmarked(float);\n'
        "__aicore__ float broken(unsigned n, float x) { return unmarked(float(n)) + x * 0.1; }\n"
    )
    assert faults(toolkit, source) == {
        "a cast between unsigned and float",
        "double",
        "a call of the host's unmarked",
    }
