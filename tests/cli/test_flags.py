import pytest
from typer.testing import CliRunner

from metier.cli.app import app
from metier.cli.files import print_messages


def test_an_error_shows_a_parameter_as_its_flag(run_metier):
    result = run_metier("code", "-t", "baker", "--min-confidence", "2")
    assert result.stderr.startswith("Error: --min-confidence must be")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["code"], "--title --industry --taxonomy `unknown`\n"),
        (["explain"], "`title` --industry --taxonomy `unknown`\n"),
        (["careers", "moves"], "`title` `industry` --taxonomy `unknown`\n"),
    ],
)
def test_a_notice_shows_only_the_running_commands_options_as_flags(capsys, command, expected):
    CliRunner().invoke(app, [*command, "--help"])
    print_messages("`title` `industry` `taxonomy` `unknown`")
    assert capsys.readouterr().err == expected


def test_a_misspelt_command_gets_a_suggestion():
    assert "Did you mean 'tabulate'?" in CliRunner().invoke(app, ["tabulat"]).output
