"""A stand-in for Kueue, with its MultiKueue gate off. It is for the sandbox and nothing else.

It does what a dispatcher can observe of Kueue, and shares no logic with the dispatcher, so that
the two cannot agree on a mistake. docs/sandbox.md lists what it leaves out.
"""
