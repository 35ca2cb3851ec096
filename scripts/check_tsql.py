"""
Give every statement that the simulator received to Microsoft's T-SQL parser, in its SQL Server 2016 grammar.

The simulator is more lenient than a server. Usage: check_tsql.py FOLDER, where each line of each file is a JSON string.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
BUILD = HERE.parent / "build" / "tsql-parser"
SCRIPT_DOM = BUILD / "Microsoft.SqlServer.TransactSql.ScriptDom.dll"
PARSER = BUILD / "TsqlErrors.exe"


def fetch_script_dom() -> None:
    """The library is platform-neutral, and Microsoft ships it on PyPI inside mssql-cli."""
    python = HERE.parent / ".venv-uv" / "bin" / "python"
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--platform=manylinux1_x86_64", f"--dest={folder}"]
        subprocess.run([python, "-m", "pip", "download", *options, "mssql-cli==1.0.0"], check=True)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            member = next(name for name in wheel.namelist() if name.endswith(f"bin/{SCRIPT_DOM.name}"))
            BUILD.mkdir(parents=True, exist_ok=True)
            SCRIPT_DOM.write_bytes(wheel.read(member))


def first_errors(statements: list[str]) -> list[str]:
    if not SCRIPT_DOM.exists():
        fetch_script_dom()
    references = [f"-r:{SCRIPT_DOM}", "-r:/usr/lib/mono/4.5/Facades/netstandard.dll"]
    subprocess.run(["mcs", *references, f"-out:{PARSER}", HERE / "TsqlErrors.cs"], check=True)
    lines = "".join(statement.encode(errors="replace").hex() + "\n" for statement in statements)
    parsed = subprocess.run(["mono", PARSER], input=lines, stdout=subprocess.PIPE, text=True, check=True)
    return parsed.stdout.split("\n")[:-1]


def main(folder: str) -> int:
    lines = {line for file in Path(folder).iterdir() for line in file.read_text().splitlines()}
    statements = sorted(map(json.loads, lines))
    control, *errors = first_errors(["SELECT 1 FROM t LIMIT 1 1", *statements])
    if not control or not statements:
        sys.exit("The parser accepted a wrong statement." if statements else "No statement was recorded.")
    rejected = [(error, statement) for error, statement in zip(errors, statements, strict=True) if error]
    for error, statement in rejected:
        print(f"{error}\n{statement[:2000]}\n")
    print(f"T-SQL parser: {len(statements)} distinct statements, {len(rejected)} rejected")
    return bool(rejected)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
