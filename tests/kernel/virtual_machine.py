"""Runs pytest under Debian's kernel in QEMU: `python -m tests.kernel.virtual_machine [PYTEST_ARGUMENTS]`.

The guest has no network device. Its root is this machine's, read-only over 9p under a tmpfs overlay, so it runs the
same Open vSwitch and tools. Imports over 9p take minutes, so the directories of `sys.path` are copied to a disk image
and mounted at their original paths.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parents[2]
CACHE_DIRECTORY = PROJECT_DIRECTORY / "build" / "kernel"
KERNEL_DIRECTORY = CACHE_DIRECTORY / "packages"
NUMBA_DIRECTORY = CACHE_DIRECTORY / "numba"
TEST_FILES = ("tests/kernel/datapath_tests.py", "tests/kernel/function_tests.py")
TIMEOUT_S = 3600
BOOT_MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay", "crc32c_generic", "ext4")
# Direct children of a `sys.path` directory that the guest does not need.
EXCLUDED_ENTRIES = re.compile(
    r"\..*|build|test|site-packages|(torch|nvidia|cuda|triton|playwright|sympy|matplotlib|mypy|.*__mypyc).*"
)
GUEST_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "generic",
    "NUMBA_CACHE_DIR": str(NUMBA_DIRECTORY),
    "DCBNS_POLICY": "shortest",
    "DCBNS_LEARNING": "false",
}
EXIT_CODE_PREFIX = "pytest exit code: "
INIT_SCRIPT = """#!/busybox sh
set -e
/busybox mkdir -p /bin /dev /host /overlay /image /guest
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev
ip link set lo up
for module in /modules/*; do insmod $module || true; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs overlay /overlay
mkdir /overlay/upper /overlay/work
mount -t overlay -o lowerdir=/host,upperdir=/overlay/upper,workdir=/overlay/work root /guest
mount -t ext4 /dev/vda /image
mount -t proc proc /guest/proc
mount -t sysfs sys /guest/sys
mount -t tmpfs run /guest/run
mount --move /dev /guest/dev
bind() {{ mkdir -p "/guest$2" && mount --bind "$1" "/guest$2"; }}
{bind_commands}
# In the first 10 s after boot, Open vSwitch 3.1 starts no upcall handlers and loses every upcall.
sleep 10
exec switch_root /guest /bin/sh -c {guest_command}
"""


def run_command(*argv: str | Path, **options: object) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install_tools() -> None:
    if not shutil.which("dpkg") or run_command("dpkg", "--print-architecture").strip() != "amd64":
        sys.exit("make test-kernel requires Debian on amd64")
    packages = {"qemu-system-x86_64": "qemu-system-x86", "mke2fs": "e2fsprogs", "depmod": "kmod"}
    missing_packages = [package for tool, package in packages.items() if not shutil.which(tool)]
    if missing_packages or not KERNEL_DIRECTORY.exists():
        script = f"apt-get -qq update; apt-get -qq install --no-install-recommends {' '.join(missing_packages)}"
        run_command(PROJECT_DIRECTORY / "scripts/as-root", "to install QEMU", "sh", "-c", script)


def download_kernel() -> None:
    """Unpack the kernel and BusyBox into `KERNEL_DIRECTORY`. Neither is installed on this machine."""
    if KERNEL_DIRECTORY.exists():
        return
    dependencies = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True, text=True).stdout
    if not (kernel_package := re.search(r"linux-image-\d\S+", dependencies)):
        sys.exit("apt has no package linux-image-amd64: make test-kernel requires Debian")
    print(f"Downloading {kernel_package[0]}", flush=True)
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        run_command("apt-get", "-qq", "download", kernel_package[0], "busybox-static", cwd=directory)
        unpacked_directory = Path(directory, "unpacked")
        for package in Path(directory).glob("*.deb"):
            run_command("dpkg-deb", "--extract", package, unpacked_directory)
        [modules] = unpacked_directory.glob("**/lib/modules/*")
        run_command("depmod", "--basedir", modules.parents[2], modules.name)
        unpacked_directory.rename(KERNEL_DIRECTORY)


def build_disk_image(work_directory: Path) -> list[Path]:
    """Write `disk.img`, and return the directories that it holds. Each is stored under its index in that list."""
    warm_up = (
        "import os; from ryu_dcbns.agent.engine import Engine; from ryu_dcbns.slicing import timeline; "
        "Engine(os.environ['DCBNS_POLICY']).warm_up(); timeline.warm_up()"
    )
    run_command(sys.executable, "-c", warm_up, env=os.environ | GUEST_ENVIRONMENT)
    run_command(sys.executable, "-m", "compileall", "-q", "ryu_dcbns", "mininet_topos", cwd=PROJECT_DIRECTORY)
    paths = {Path(path).resolve() for path in (*sys.path, PROJECT_DIRECTORY, NUMBA_DIRECTORY)}
    # Sorted, so that a directory is mounted before those inside it.
    directories = sorted(path for path in paths if path.is_dir())
    for index, directory in enumerate(directories):
        destination = work_directory / "disk" / str(index)
        destination.mkdir(parents=True)
        entries = [entry for entry in directory.iterdir() if not EXCLUDED_ENTRIES.fullmatch(entry.name)]
        if entries:
            run_command("cp", "--archive", *entries, destination)
    size_mb = int(run_command("du", "-sm", work_directory / "disk").split()[0])
    options = ["-q", "-t", "ext4", "-d", work_directory / "disk"]
    run_command("mke2fs", *options, work_directory / "disk.img", f"{2 * size_mb + 500}M")
    return directories


def build_initramfs(work_directory: Path, directories: list[Path], pytest_arguments: list[str]) -> None:
    root = work_directory / "initramfs"
    (root / "modules").mkdir(parents=True)
    shutil.copy(next(KERNEL_DIRECTORY.glob("**/bin/busybox")), root)
    [modules] = KERNEL_DIRECTORY.glob("**/lib/modules/*")
    listing = run_command("modprobe", "-d", modules.parents[2], "-S", modules.name, "-aD", *BOOT_MODULES)
    for index, path in enumerate(dict.fromkeys(re.findall(r"^insmod (.+\.ko\S*)", listing, re.MULTILINE))):
        shutil.copy(path, root / "modules" / f"{index:02}-{Path(path).name}")

    mounts = [(f"/image/{index}", directory) for index, directory in enumerate(directories)]
    mounts.append((f"/host{modules.parent}", Path("/lib/modules").resolve()))
    # The image of the project directory omits .venv, whose interpreter is then read over 9p.
    prefix = Path(sys.prefix).resolve()
    if prefix.is_relative_to(PROJECT_DIRECTORY):
        mounts.append((f"/host{prefix}", prefix))
    mounts.sort(key=lambda mount: mount[1])
    variables = [f"{name}={value}" for name, value in {**GUEST_ENVIRONMENT, "PATH": os.environ["PATH"]}.items()]
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "pytest_timeout", "-v", "--color=no"]
    pytest += ["--no-summary", "--tb=short"]
    command = ["/usr/bin/env", "-C", str(PROJECT_DIRECTORY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", *variables, *pytest]
    guest_command = f"{shlex.join([*command, *pytest_arguments])}; echo {EXIT_CODE_PREFIX}$?; read _"
    (root / "init").write_text(
        INIT_SCRIPT.format(
            bind_commands="\n".join(shlex.join(["bind", source, str(target)]) for source, target in mounts),
            guest_command=shlex.quote(guest_command),
        )
    )
    (root / "init").chmod(0o755)
    run_command("sh", "-c", "find . | ./busybox cpio -o -H newc >../initramfs.cpio 2>/dev/null", cwd=root)


def run_guest(work_directory: Path) -> int:
    """Print the guest's console, and return pytest's exit code."""
    argv = [
        *("timeout", "--foreground", str(TIMEOUT_S), "qemu-system-x86_64", "-nic", "none", "-nodefaults", "-no-reboot"),
        # The guest's clock advances 1 ns per instruction, so the emulator's speed does not affect rates or timeouts.
        *("-accel", "tcg", "-icount", "shift=0", "-cpu", "Nehalem", "-m", "2G"),
        *("-display", "none", "-serial", "stdio", "-initrd", "initramfs.cpio"),
        *("-kernel", next(KERNEL_DIRECTORY.glob("**/vmlinuz*"))),
        *("-append", "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off"),
        *("-drive", "file=disk.img,format=raw,if=virtio,cache=unsafe"),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
    ]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "errors": "replace"}
    with subprocess.Popen(argv, cwd=work_directory, **options) as qemu:
        try:
            for line in qemu.stdout:
                if line.startswith(EXIT_CODE_PREFIX):
                    return int(line.removeprefix(EXIT_CODE_PREFIX))
                print(line, end="", flush=True)
        finally:
            qemu.terminate()
    sys.exit(f"the guest stopped, or exceeded {TIMEOUT_S} s, before pytest finished")


def main() -> int:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    install_tools()
    download_kernel()
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        work_directory = Path(directory)
        print("Building the guest's disk image", flush=True)
        directories = build_disk_image(work_directory)
        build_initramfs(work_directory, directories, [*TEST_FILES, *sys.argv[1:]])
        print("Starting QEMU", flush=True)
        return run_guest(work_directory)


if __name__ == "__main__":
    sys.exit(main())
