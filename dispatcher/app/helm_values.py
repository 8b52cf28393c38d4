"""TEMPORARY, until the CLI imports it from `permissions`."""

from dispatcher.app.permissions import helm_values as helm_values
