"""A stand-in for the CANN toolkit: Huawei's real ACL headers over the host model."""

import json
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.support import command
from tests.support.needs import needs

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "tests/ascend/model"
TORCH_NPU = ROOT / ".tools/ascend/torch-npu/torch_npu"
PYASC = ROOT / ".tools/ascend/pyasc"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def succeed(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@dataclass(frozen=True)
class Toolkit:
    home: Path

    @classmethod
    def assemble(cls, home):
        needs(TORCH_NPU.is_dir(), "the unpacked torch-npu wheel")
        toolkit = cls(home)
        if toolkit.library.exists():
            return toolkit
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(MODEL, home / "include")
        (home / "include/acl").symlink_to(TORCH_NPU / "include/third_party/acl/inc/acl")
        shutil.copytree(MODEL / "cmake", home / "lib64/cmake")
        (home / "tools/simulator/Ascend910B4/lib").mkdir(parents=True)
        compiler = home / f"{platform.machine()}-linux/ccec_compiler/bin/bisheng"
        compiler.parent.mkdir(parents=True)
        compiler.write_text('#!/bin/sh\nexec c++ "$@"\n')
        compiler.chmod(0o755)

        def compile_one(source):
            output = home / f"{source.stem}.o"
            toolkit.compile("-O1", "-fPIC", "-c", source, "-o", output)
            return output

        with ThreadPoolExecutor(2) as pool:
            succeed("ar", "rcs", toolkit.library, *pool.map(compile_one, MODEL.glob("*.cpp")))
        return toolkit

    @property
    def library(self):
        return self.home / "lib64/libmodel.a"

    @property
    def includes(self):
        folders = [MODEL, ROOT / "native", ROOT / "native/include"]
        return [*(f"-I{folder}" for folder in folders), "-isystem", str(self.home / "include")]

    def compile(self, *arguments):
        warnings = ["-Wall", "-Wextra", "-Werror"]
        succeed("c++", "-std=c++17", *warnings, *SANITIZERS, *self.includes, *arguments)

    def program(self, output, *sources, flags=()):
        self.compile(*flags, "-x", "c++", *sources, "-x", "none", self.library, "-o", output)
        return output

    def xbench(self, *arguments):
        """The CLI on a machine that has this toolkit."""
        variables = {
            "ASCEND_HOME_PATH": str(self.home),
            "XBENCH_CACHE_DIR": str(self.home / "cache"),
            "XBENCH_ASCENDC_DEMO": "",
            "XBENCH_WERROR": "1",
            "CXXFLAGS": " ".join(SANITIZERS),
        }
        return command.xbench(*arguments, env=variables)

    def build_demo(self):
        done = self.xbench("build", "native", "--target", "ascendc", "--run-mode", "sim", "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return Path(json.loads(done.stdout)[0]["demo"])
