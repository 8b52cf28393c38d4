"""What can go wrong with a wasm plugin."""

from dispatcher.settings.errors import ConfigurationError


class BadPlugin(ConfigurationError):
    """A plugin cannot be fetched, compiled, started or built."""


class GuestFault(Exception):
    """A guest broke a limit or a rule of its ABI, so its instance can no longer be trusted.

    The message continues a sentence that starts with the plugin's name: "ran out of fuel".
    """
