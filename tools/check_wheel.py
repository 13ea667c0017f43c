"""Build the wheel, install it without extras on each supported Python, and use it as an ordinary user.

It needs uv, which tools/test.sh installs, and `python3.14` and `python3.15` on the PATH. Run as root, it
makes its checks as the user `nobody`, for whom only the working directory is writable.
"""

import csv
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
MAX_WHEEL_BYTES = 60_000_000
HAS_ONNX_RUNTIME_BY_VERSION = {"3.14": True, "3.15": False}
TIMEOUT_SECONDS = 300
NOBODY_ID = 65534
COMMANDS_BY_EXTRA = {
    "web": ("metier", "serve", "--port", "0"),
    "train": ("metier", "train", "examples/labelled.csv", "--levels", "2", "-o", "my.metier"),
    "stats": ("metier", "code", "examples/postings.csv", "-o", "coded.dta"),
    "rdf": ("metier", "taxonomy", "show", "onet.ttl"),
    "sklearn": ("python", "-c", "import metier.estimator"),
    "spark": ("python", "-c", "from metier.spark import code"),
}
TRANSFORMER_COMMANDS = [
    ("code", "-t", "baker", "--taxonomy", "examples/catalogue.csv", "--encoder", "english"),
    ("train", "examples/labelled.csv", "--levels", "2", "--encoder", "english", "-o", "my.metier"),
]
WRITE_DOCX_SCRIPT = """
import docx, pathlib
document = docx.Document()
for line in pathlib.Path("examples/resume.txt").read_text("utf-8").splitlines():
    document.add_paragraph(line)
document.save("resume.docx")
"""


@dataclass(frozen=True)
class Installation:
    """A read-only virtual environment, and a writable directory in which to run its programs."""

    environment: Path
    working_directory: Path

    def check_command(
        self, program: str, *arguments: str, expected_text: str = "", exit_code: int = 0
    ) -> None:
        """Exit unless the command returns `exit_code` and prints `expected_text`, with no warning."""
        user = {"user": NOBODY_ID, "group": NOBODY_ID, "extra_groups": []} if os.getuid() == 0 else {}
        result = subprocess.run(
            [self.environment / "bin" / program, *arguments],
            cwd=self.working_directory,
            env={
                "HOME": str(self.environment),
                "HF_HUB_OFFLINE": "1",
                # uv installs no bytecode, so every command would compile its imports again.
                "PYTHONPYCACHEPREFIX": str(self.working_directory / "bytecode"),
            },
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT_SECONDS,
            **user,
        )
        output = result.stdout + result.stderr
        has_noise = "Warning" in output or (program == "metier" and "Traceback" in output)
        if result.returncode != exit_code or expected_text not in output or has_noise:
            sys.exit(
                f"In {self.environment.name}, `{program} {' '.join(arguments)}` must exit with {exit_code} "
                f"and print {expected_text!r}, with no warning. Got {result.returncode}:\n{output}"
            )


def run_uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def build_wheel(output_directory: Path) -> Path:
    """Build the wheel from the source archive, check its size, and return its path."""
    run_uv("build", ROOT, "--out-dir", output_directory)
    [wheel] = output_directory.glob("*.whl")
    if (size := wheel.stat().st_size) >= MAX_WHEEL_BYTES:
        sys.exit(f"The wheel must be under {MAX_WHEEL_BYTES:,} bytes, got {size:,}.")
    return wheel


def find_interpreter(version: str) -> str:
    """Return the path of the interpreter behind `python{version}`, which may be a version manager's shim."""
    command = shutil.which(f"python{version}")
    if command is None:
        sys.exit(f"python{version} must be on the PATH.")
    script = "import os, sys; print(os.path.realpath(sys.executable))"
    # pyenv's shims otherwise run only the versions that .python-version lists.
    environment = os.environ | {"PYENV_VERSION": version}
    return subprocess.check_output([command, "-c", script], env=environment, encoding="utf-8").strip()


def install_wheel(wheel: Path, version: str) -> Installation:
    """Install `wheel` for Python `version` in a new read-only environment beside it."""
    environment = wheel.with_name(f"python{version}")
    run_uv("venv", "--python", find_interpreter(version), environment)
    # Copies, since a hard link would share its permissions with uv's cache. Users may have no compiler.
    run_uv("pip", "install", "--python", environment, "--link-mode", "copy", "--only-binary", ":all:", wheel)
    for path in [environment, *environment.rglob("*")]:
        if not path.is_symlink():
            path.chmod(0o555)
    working_directory = wheel.with_name(f"work{version}")
    working_directory.mkdir()
    working_directory.chmod(0o777)
    return Installation(environment, working_directory)


def check_base_features(installation: Installation) -> None:
    """Check that coding and evaluation work, and that each missing extra is named."""
    check_command = installation.check_command
    check_command(
        "python",
        "-c",
        "import metier; open(metier.__file__, 'a')",
        expected_text="PermissionError",
        exit_code=1,
    )
    check_command("metier", "examples")
    check_command("metier", "code", "examples/postings.csv", "-o", "coded.xlsx")
    check_command("metier", "code", "coded.xlsx", "-o", "coded.csv")
    with (installation.working_directory / "coded.csv").open(encoding="utf-8") as file:
        codes = {row["title"]: row["occupation_code"] for row in csv.DictReader(file)}
    if (codes["Senior Accountant"], codes["Team Member"]) != ("13-2011", "35-3023"):
        sys.exit(f"The example was coded incorrectly: {codes}")
    script = "from metier import *; print(Coder.load().code('baker').code)"
    check_command("python", "-c", script, expected_text="51-3011")
    check_command("metier", "code", "--taxonomy", "isco", "--text", "Bäckerin", expected_text="7512")
    arguments = ("code", "--taxonomy", "examples/catalogue.csv", "--text", "Köchin")
    check_command("metier", *arguments, expected_text="Cook")
    check_command(
        "metier", "evaluate", "examples/labelled.csv", "--report", "report.html", expected_text="Accuracy"
    )

    (installation.working_directory / "onet.ttl").write_text("<urn:a> <urn:b> <urn:c> .\n")
    for extra, command in COMMANDS_BY_EXTRA.items():
        check_command(*command, expected_text=f'needs the "{extra}" extra', exit_code=1)


def check_skills_and_matching(installation: Installation) -> None:
    """Check skill extraction from a table, and matching of the example résumé as text, Word and PDF."""
    check_command = installation.check_command
    check_command("metier", "skills", "examples/postings.csv", "-o", "skills.csv", expected_text="Found")
    check_command("python", "-c", WRITE_DOCX_SCRIPT)
    resume = (installation.working_directory / "examples/resume.txt").read_text("utf-8")
    (installation.working_directory / "resume.pdf").write_bytes(build_pdf(resume))
    for name in ("examples/resume.txt", "resume.docx", "resume.pdf"):
        check_command("metier", "careers", "match", name, "--top", "1", expected_text="31-1131")


def build_pdf(text: str) -> bytes:
    """Return a one-page PDF of `text`, which must have balanced parentheses and no backslash."""
    content = "BT /F1 11 Tf 14 TL 50 750 Td " + " ".join(f"({line}) '" for line in text.splitlines()) + " ET"
    resources = "<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R/Resources{resources}>>",
        f"<</Length {len(content)}>>stream\n{content}\nendstream",
    ]
    body = "".join(f"{number} 0 obj\n{source}\nendobj\n" for number, source in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF".encode("cp1252")


def check_transformer_support(installation: Installation, *, has_onnx_runtime: bool) -> None:
    """Check that ONNX Runtime is installed, or else that commands that need it name Python 3.14."""
    if has_onnx_runtime:
        script = "import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'; import onnx, onnxruntime"
        installation.check_command("python", "-c", script)
        return
    for arguments in TRANSFORMER_COMMANDS:
        installation.check_command("metier", *arguments, expected_text="on Python 3.14", exit_code=1)


def main() -> None:
    os.umask(0o022)
    with TemporaryDirectory() as temporary_directory:
        Path(temporary_directory).chmod(0o755)
        wheel = build_wheel(Path(temporary_directory))
        for version, has_onnx_runtime in HAS_ONNX_RUNTIME_BY_VERSION.items():
            installation = install_wheel(wheel, version)
            check_base_features(installation)
            check_skills_and_matching(installation)
            check_transformer_support(installation, has_onnx_runtime=has_onnx_runtime)
            print(f"The wheel ({wheel.stat().st_size / 1e6:.1f} MB) works on Python {version}.", flush=True)


if __name__ == "__main__":
    main()
