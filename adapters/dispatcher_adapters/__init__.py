"""The built-in job adapters. They use the public API alone, as anyone's would."""
