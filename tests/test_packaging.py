import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_wheel_contains_dashboard_and_all_assets(tmp_path):
    command = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        ROOT,
    ]
    subprocess.run(command, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    scripts = [ROOT / "app.py", ROOT / ".streamlit/config.toml", *ROOT.glob("pages/*.py")]
    package_files = [
        path for path in ROOT.glob("churnviz/**/*.*") if path.suffix not in (".pyc", ".nbi", ".nbc")
    ]
    expected = {f"churnviz/dashboard/{path.relative_to(ROOT).as_posix()}" for path in scripts}
    expected |= {path.relative_to(ROOT).as_posix() for path in package_files}
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


def test_help_and_the_dashboard_load_no_model_library():
    def list_modules(code):
        command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
        return set(
            subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
        )

    assert not list_modules("import churnviz.cli") & {"numpy", "pandas", "streamlit", "torch"}
    import_all_ui = (
        "import pkgutil as p, churnviz.ui as ui; "
        "[__import__(m.name) for m in p.walk_packages(ui.__path__, 'churnviz.ui.')]"
    )
    assert not list_modules(import_all_ui) & {"torch", "lightgbm"}


def test_help_shows_default_workspace():
    command = [sys.executable, "-m", "churnviz", "build", "--help"]
    assert " [default: models]" in subprocess.check_output(command, text=True)
