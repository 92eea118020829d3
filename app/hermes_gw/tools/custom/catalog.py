"""From a definition to a tool. Whatever can be wrong with a definition is found here, not at its first call."""

from hermes_gw.core.errors import ConfigError
from hermes_gw.core.sandbox import Sandbox
from hermes_gw.outbound.client import Client
from hermes_gw.tools.contract import Tool
from hermes_gw.tools.custom.script import script_tool
from hermes_gw.tools.custom.settings import CustomTool, HttpApi, PythonScript, Shell
from hermes_gw.tools.custom.shell import shell_tool
from hermes_gw.tools.settings import ToolsSettings


def custom_tool(
    definition: CustomTool, settings: ToolsSettings, sandbox: Sandbox, sandbox_timeout: float | None, client: Client
) -> Tool:
    try:
        match definition:
            case PythonScript():
                return script_tool(definition, sandbox, sandbox_timeout)
            case Shell():
                return shell_tool(definition, sandbox, sandbox_timeout)
            case HttpApi():
                from hermes_gw.tools.custom.api import api_tool  # JSONPath's libraries load only when they are needed.

                return api_tool(definition, settings, client)
    except ValueError as error:
        raise ConfigError(f"Custom tool `{definition.name}`: {error}.") from None
