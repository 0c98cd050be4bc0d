"""The Python side of a context: IPython's shell, driven by the guest daemon.

channel.go, in the folder above, describes the protocol.
"""
