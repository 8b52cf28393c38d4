"""Declarative adapters, each a YAML file that an entry of `adapters.custom` names with `use`."""
