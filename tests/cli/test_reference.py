import re
from dataclasses import fields

from flask_queueing.app.settings import Settings
from flask_queueing.cli import commands
from tests.support.cli import ROOT


def test_the_reference_has_every_setting_command_and_option():
    text = (ROOT / "docs/reference.md").read_text()
    settings = {f"QUEUE_{setting.name.upper()}" for setting in fields(Settings)}
    parameters = [p for command in commands.commands.values() for p in command.params]
    options = {name for p in parameters for name in p.opts if name.startswith("--")}

    assert set(re.findall(r"QUEUE_\w+", text)) == settings
    assert set(re.findall(r"--[a-z][a-z-]*", text)) == options
    assert set(re.findall(r"`([a-z-]+)", text)) >= commands.commands.keys()
