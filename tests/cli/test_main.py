import pkgutil
import subprocess
import sys

import pytest

from stereosplat import cli


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(cli.__path__)])
def test_each_module_is_a_command_with_arguments(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([name, "--help"])
    assert not capsys.readouterr().out.startswith(f"usage: stereosplat {name} [-h]\n\n")


def test_help_imports_no_library():
    code = "import sys; from stereosplat.cli import main\ntry: main(['--help'])\nfinally: print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "usage: stereosplat" in output
    assert not {"numpy", "pydantic", "yaml"} & set(output.split())
