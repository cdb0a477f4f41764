"""`python -m tests.kernels.emulation.bochs LINUX [PYTEST ARGUMENT...]`: test on an AVX-512 CPU.

qemu lacks those instructions. Bochs has them, but it emulates only whole machines. So this boots
the kernel image LINUX, with no network, from an archive that holds this Python, the packages that
the tests import and the checkout as it is built, all at their own paths.
"""

import argparse
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[3]
PACKAGES = (
    *("cffi", "ml_dtypes", "numpy", "onnx", "protobuf", "typing_extensions"),
    *("hypothesis", "iniconfig", "packaging", "pluggy", "pygments", "pytest", "sortedcontainers"),
)
PROGRAMS = ("bochs", "busybox", "cpio", "xorrisofs")
BOOT_LOADER = ("/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32")
CPUS = {"avx512": "corei7_skylake_x", "avx512_vnni": "corei7_icelake_u"}
MACHINE = """
cpu: model={cpu}, ips=200000000
memory: guest=2048, host=2048
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
speaker: enabled=0
sound: driver=dummy
"""
# Bochs 2.7 misstates the size of compacted register state and of protection keys, and Linux would
# then turn AVX off.
# With ERMS or FSRM, Linux would copy by an instruction that Bochs runs a byte at a time.
BOOT = (
    "default linux initrd=root console=ttyS0,115200 quiet mitigations=off "
    "clearcpuid=xsaves,xsavec,erms,fsrm,pku\n"
)
# NumPy is the oracle, so it keeps off the instructions that are on trial.
INIT = """#!{busybox} sh
{busybox} mkdir -p /dev /proc /tmp
{busybox} mount -t devtmpfs dev /dev
{busybox} mount -t proc proc /proc
export NPY_DISABLE_CPU_FEATURES=X86_V4,AVX512_ICL OPENBLAS_CORETYPE=Haswell
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
cd {root}
{python} -c 'from ge_native.kernels import isa; assert isa() == "{isa}", isa()' &&
    {python} -m pytest --color=no --capture=sys {arguments}
echo "The tests ended with status $?"
{busybox} sleep 1
{busybox} poweroff -f
"""


def contents(busybox):
    """Every file that the guest needs."""
    stdlib = Path(sysconfig.get_path("stdlib"))
    unused = re.compile(r"(site-packages|test|config-.*)")
    trees = [path for path in stdlib.iterdir() if not unused.fullmatch(path.name)]
    trees += [ROOT / name for name in ("ge", "ge_native", "include", "pyproject.toml", "tests")]
    files = {path for tree in trees for path in (tree, *tree.rglob("*"))}
    files |= {file.locate() for name in PACKAGES for file in importlib.metadata.files(name)}
    files |= {sys.executable, Path(sys.prefix, "pyvenv.cfg"), "/etc/ld.so.cache", busybox}
    binaries = [sys.executable, busybox, *(path for path in files if str(path).endswith(".so"))]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    files |= set(re.findall(r"(/\S+) \(0x", linked))
    return {Path(os.path.normpath(path)) for path in files if os.path.isfile(path)}


def make_disc(folder, linux, isa, arguments):
    busybox, disc, init = shutil.which("busybox"), folder / "disc", folder / "init"
    names = {"busybox": busybox, "root": str(ROOT), "python": sys.executable}
    quoted = {key: shlex.quote(name) for key, name in names.items()}
    init.write_text(INIT.format(**quoted, isa=isa, arguments=shlex.join(arguments)))
    init.chmod(0o755)
    files = contents(busybox)
    members = ["init", *sorted(files | {parent for path in files for parent in path.parents})]
    disc.mkdir()
    subprocess.run(
        ["cpio", "--quiet", "--create", "--null", "--dereference", "-Hnewc", "-O", disc / "root"],
        input=b"\0".join(map(os.fsencode, members)),
        cwd=folder,
        check=True,
    )
    shutil.copy(linux, disc / "linux")
    for path in BOOT_LOADER:
        shutil.copy(path, disc)
    (disc / "isolinux.cfg").write_text(BOOT)
    bootable = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    subprocess.run(["xorrisofs", "-quiet", *bootable, "-o", folder / "boot.iso", disc], check=True)


def boot(folder, isa):
    """Shows the guest's console as it is written, and returns all of it."""
    (folder / "bochsrc").write_text(MACHINE.format(cpu=CPUS[isa]))
    (folder / "commands").write_text("continue\nquit\n")  # for the debugger in Debian's build
    (console := folder / "console").touch()
    with (
        console.open(errors="replace") as output,
        (folder / "log").open("w") as log,
        subprocess.Popen(
            ["bochs", "-q", "-f", "bochsrc", "-rc", "commands"],
            cwd=folder,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as bochs,
    ):
        try:
            while bochs.poll() is None:
                time.sleep(1)
                print(output.read(), end="", flush=True)
        finally:
            bochs.kill()  # it ignores gentler signals
    return console.read_text(errors="replace")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", choices=CPUS, default="avx512", help="the best that the CPU has")
    parser.add_argument("linux", type=Path, help="a kernel image, such as /boot/vmlinuz-*")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for pytest")
    options = parser.parse_args()
    if not (all(map(shutil.which, PROGRAMS)) and all(map(os.path.exists, BOOT_LOADER))):
        parser.error("install the packages that docs/kernels.md lists for Bochs")
    with tempfile.TemporaryDirectory() as name:
        make_disc(Path(name), options.linux, options.isa, options.arguments)
        if ended := re.search(r"The tests ended with status (\d+)", boot(Path(name), options.isa)):
            return int(ended[1])
        return f"The guest stopped early:\n{Path(name, 'log').read_text(errors='replace')[-2000:]}"


if __name__ == "__main__":
    sys.exit(main())
