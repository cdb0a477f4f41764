"""`ge env`, and the folder behind it."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ge.compat.toolkit import environment
from ge.errors import FileError
from ge.rt import config
from tests.rt.support import CC, ROOT, needs_libpython

EVAL = f'eval "$({shlex.quote(sys.executable)} -m ge env)"'


def shell(script, cwd=ROOT, **env):
    env = {"PATH": os.environ["PATH"], **{name: str(value) for name, value in env.items()}}
    command = ["sh", "-euc", script]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_builds_find_what_they_look_for(toolkit):
    for variable in "DDK_PATH", "INSTALL_DIR", "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME":
        for part in "", "runtime", "acllib", f"{toolkit['CPU_ARCH']}-linux/runtime":
            for entry in "include/acl/acl.h", "lib64/libascendcl.so", "lib64/stub/libascendcl.so":
                assert Path(toolkit[variable], part, entry).is_file()
    assert Path(toolkit["NPU_HOST_LIB"], "libacl_op_compiler.so").is_file()
    assert not Path(toolkit["NPU_HOST_LIB"], "libacl_dvpp.so").exists()


def test_evaluating_it_again_changes_nothing(tmp_path):
    script = f'{EVAL}; env; echo; {EVAL}; . "$DDK_PATH/../set_env.sh"; env'
    first, second = shell(script, HOME=tmp_path, CPATH="/it's $mine").split("\n\n")
    assert sorted(first.splitlines()) == sorted(second.splitlines())
    variables = dict(line.split("=", 1) for line in first.splitlines())
    assert variables["CPATH"] == f"{variables['DDK_PATH']}/include:/it's $mine"
    assert variables["LD_LIBRARY_PATH"] == f"{variables['DDK_PATH']}/lib64"  # no empty entry


def test_a_damaged_folder_is_mended(tmp_path):
    home = Path(environment({"HOME": str(tmp_path)})["DDK_PATH"])
    shutil.rmtree(home / "lib64")
    (home / "bin/atc").write_text("")
    environment({"HOME": str(tmp_path)})
    assert (home / "runtime/lib64/stub/libascendcl.so").is_file()
    assert "ge.compat.atc" in (home / "bin/atc").read_text()


@pytest.mark.parametrize("home", ["/dev/null", "{}/a:b", "{}/a b", ""])
def test_an_unfit_cache_is_passed_over(tmp_path, home):
    variables = environment({"HOME": home.format(tmp_path)})
    assert Path(variables["DDK_PATH"]).is_relative_to(tmp_path / f"ge-{os.getuid()}")


def test_a_cache_that_others_can_write_is_refused(tmp_path):
    (shared := tmp_path / f"ge-{os.getuid()}").mkdir()
    shared.chmod(0o777)
    with pytest.raises(FileError, match=r"(?s)other users can write.*XDG_CACHE_HOME"):
        environment({})


@needs_libpython
def test_an_install_with_spaces_is_only_read(tmp_path):
    """It is laid out as a wheel's, and every folder that the toolkit could use has a space."""
    packages, scratch = tmp_path / "site 'packages'", tmp_path / "my temp"
    scratch.mkdir()
    sources = shutil.ignore_patterns("*.c", "*.pyx")
    for package in "ge", "ge_native":
        shutil.copytree(ROOT / package, packages / package, ignore=sources)
    shutil.copytree(config.include_dir(), packages / "ge_native/include", dirs_exist_ok=True)

    def files():
        return sorted(path for path in packages.rglob("*") if "__pycache__" not in path.parts)

    before = files()
    script = f"""
        {EVAL}
        cd "$TMPDIR"
        realpath "$DDK_PATH/include" "$NPU_HOST_LIB/libascendcl.so"
        atc --framework=5 --soc_version=Ascend310 --output=digits --input_shape=images:1,1,8,8 \
            --model={shlex.quote(str(packages))}/ge/tools/demo_data/digits.onnx >/dev/null
        {shlex.join([*CC, str(ROOT / "tests/strict/programs.c")])} -lascendcl -o programs
        ./programs digits.om small_buffer"""
    include, library, *codes = shell(script, packages, TMPDIR=scratch).splitlines()
    assert [Path(path).is_relative_to(packages) for path in (include, library)] == [True, True]
    assert codes == ["145000"]
    assert files() == before


@needs_libpython
def test_a_program_under_the_leak_sanitizer_ends_cleanly(toolkit, tmp_path):
    source = tmp_path / "main.c"
    build = f"{shlex.join(CC)} -fsanitize=address main.c -o main"
    source.write_text("int main(void) { return 0; }")
    if subprocess.run(f"{build} && ./main", shell=True, cwd=tmp_path, env=toolkit).returncode:
        pytest.skip("AddressSanitizer does not work here")
    source.write_text(
        "#include <acl/acl.h>\nint main(void) { return aclInit(0) || aclFinalize(); }"
    )
    assert shell(f"{build} -lascendcl; ./main 2>&1", tmp_path, **toolkit) == ""


def test_a_python_without_ge_is_named(toolkit):
    code = "import ctypes; print(ctypes.CDLL('libascendcl.so').aclInit(None))"
    said = shell(f"{shlex.join([sys.executable, '-S', '-c', code])} 2>&1", **toolkit)
    assert f"in {sys.executable}; use the Python in which GE is installed" in said
    assert said.endswith("507033\n")


@needs_libpython
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_folders_of_published_cmake_files_work(toolkit, tmp_path):
    """Without the search paths, which would hide a folder that is missing."""
    places = [
        ("$ENV{DDK_PATH}/acllib/include", "$ENV{NPU_HOST_LIB}"),
        ("$ENV{INSTALL_DIR}/include", "$ENV{INSTALL_DIR}/compiler/lib64/stub"),
        ("$ENV{INSTALL_DIR}/runtime/include", "$ENV{INSTALL_DIR}/atc/lib64"),
        ("$ENV{ASCEND_HOME_PATH}/include", "$ENV{ASCEND_HOME_PATH}/devlib"),
        ("$ENV{ASCEND_TOOLKIT_HOME}/fwkacllib/include", "$ENV{ASCEND_TOOLKIT_HOME}/lib64"),
    ]
    lines = ["cmake_minimum_required(VERSION 3.13)", "project(sample C)"]
    lines.append("add_definitions(-DENABLE_DVPP_INTERFACE)")
    for index, (headers, libraries) in enumerate(places):
        lines += [
            f"add_executable(main{index} main.c)",
            f"target_include_directories(main{index} PRIVATE {headers})",
            f"target_link_directories(main{index} PRIVATE {libraries})",
            f"target_link_libraries(main{index} ascendcl acl_op_compiler)",
        ]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    (tmp_path / "main.c").write_text(
        """#include <stdio.h>
        #include "acl/acl.h"
        #include "acl/acl_op_compiler.h"
        #include "acl/ops/acl_dvpp.h"
        int main(void) { printf("%zu %d", aclDataTypeSize(ACL_INT64), ACL_ERROR_RT_DEVICE_OOM); }"""
    )
    script = "unset CPATH LIBRARY_PATH; (cmake -B b && cmake --build b) >&2; b/main1"
    assert shell(script, tmp_path, **toolkit) == "8 207018"
