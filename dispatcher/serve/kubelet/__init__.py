"""The kubelet endpoint: answers the manager's API server for the virtual Nodes.

The API server has already checked its user's right to a Pod's log or shell. We check that the
caller is the API server, find the Pod on its worker, and relay the stream from there.
"""
